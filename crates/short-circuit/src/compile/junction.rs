//! Chooses how each argument of a junction is computed.

use std::sync::Arc;

use datafusion::common::{Result, internal_err};
use datafusion_physical_expr::expressions::Column;
use datafusion_physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use recursive::recursive;

use super::compiler::Compiler;
use super::first_order::{first_order, share_true};
use super::merge::{Merged, merge};
use crate::classify::is_built_in;
use crate::config::{Mode, Reorder};
use crate::eval::{Argument, Case, Formula, Junction, Kernel, PatternList, Projected, ValueCache};
use crate::learn::{Barrier, Traits};
use crate::learn::{Learner, Masking, Profile};
use crate::rewrite::physical::PatternMatch;
use crate::tree::{Context, Kind, Tree};

/// Compiles trees whose columns are a junction's inputs.
#[derive(Clone, Copy)]
pub(super) struct JunctionCompiler<'a>(pub Compiler<'a>);

impl JunctionCompiler<'_> {
    #[recursive]
    pub(super) fn junction(
        self,
        kind: Kind,
        written: Vec<Tree<PhysicalExprRef>>,
    ) -> Result<Junction> {
        let (mut arguments, mut shares) = (Vec::new(), Vec::new());
        for merged in merge(kind, written, self.0)? {
            shares.push(match &merged {
                Merged::Single(tree) => share_true(tree, self.0),
                _ => None,
            });
            arguments.push(self.argument(kind, merged)?);
        }

        let options = self.0.classifier().options;
        let profiles: Vec<Profile> = arguments
            .iter()
            .map(|a| Profile { traits: a.traits, masking: masking(a, options.mode) })
            .collect();
        let order = match options.reorder {
            Reorder::Off => (0..arguments.len()).collect(),
            _ => first_order(
                kind,
                &profiles.iter().map(|profile| profile.traits).collect::<Vec<_>>(),
                &shares,
            ),
        };
        let learner = Learner::new(profiles, order, options.reorder >= Reorder::Adaptive);
        Ok(Junction::new(kind, arguments, learner, options.clock().clone()))
    }

    fn argument(self, kind: Kind, merged: Merged) -> Result<Argument> {
        let nested =
            |kernel, traits| Argument { kernel, is_negated: false, traits, written: Vec::new() };
        match merged {
            Merged::Single(Tree::Leaf(leaf)) => self.leaves(vec![leaf]),
            Merged::Patterns(leaves) => self.leaves(leaves),
            Merged::Single(tree) if !self.0.is_worth_compiling(&tree) => {
                self.leaves(vec![tree.into_plain()])
            }
            Merged::Single(tree) => {
                let (is_negated, kind, arguments) = match tree {
                    Tree::Junction(kind, arguments) => (false, kind, arguments),
                    Tree::Not(inner) => match *inner {
                        Tree::Junction(kind, arguments) => (true, kind, arguments),
                        lone => (true, Kind::And, vec![lone]),
                    },
                    lone => (false, Kind::And, vec![lone]),
                };
                let junction = self.junction(kind, arguments)?;
                let traits = junction.traits();
                Ok(Argument { is_negated, ..nested(Kernel::Nested(Box::new(junction)), traits) })
            }
            Merged::Shared { value, members, schema } => {
                let junction = JunctionCompiler(Compiler::new(self.0.config, &schema))
                    .junction(kind, members)?;
                let traits =
                    junction.traits() | self.0.classifier().physical(&value, self.0.schema);
                let value =
                    Projected::try_new(self.0.compile(&value, Context::Value)?, self.0.schema)?;
                Ok(nested(Kernel::Shared(value, Box::new(junction)), traits))
            }
        }
    }

    /// One leaf, or several pattern matches on one column.
    fn leaves(self, leaves: Vec<PhysicalExprRef>) -> Result<Argument> {
        let Self(compiler) = self;
        let Some(first) = leaves.first() else {
            return internal_err!("an argument has no expression");
        };
        let traits: Traits = leaves
            .iter()
            .map(|leaf| compiler.classifier().physical(leaf, compiler.schema))
            .collect();
        let is_string = |subject: &PhysicalExprRef| {
            subject.data_type(compiler.schema).is_ok_and(|t| PatternList::supports(&t))
        };

        let (expr, patterns, is_negated, written) = match PatternMatch::of(first)
            .filter(|found| leaves.len() > 1 || is_string(found.subject))
        {
            Some(found) => {
                let patterns =
                    leaves.iter().filter_map(PatternMatch::of).map(|found| found.pattern);
                let (subject, conversion) = without_conversion(found.subject, compiler);
                (
                    compiler.compile(subject, Context::Value)?,
                    Some(PatternList::new(patterns.collect(), conversion)),
                    found.is_negated,
                    leaves.clone(),
                )
            }
            None => {
                let compiled = compiler.compile_within(first)?;
                (Arc::clone(&compiled), None, false, vec![compiled])
            }
        };

        let by_value =
            compiler.reads_one_dictionary(&expr) && !traits.is_trivial() && !traits.is_volatile();
        let kernel = match (expr.downcast_ref::<Column>(), patterns) {
            (Some(column), Some(patterns)) if !by_value => {
                Kernel::InPlace { column: column.index(), patterns }
            }
            (_, patterns) => {
                let formula =
                    Formula { expr: Projected::try_new(expr, compiler.schema)?, patterns };
                if by_value {
                    Kernel::PerValue(formula, ValueCache::new(traits))
                } else {
                    Kernel::Expression(formula)
                }
            }
        };
        Ok(Argument { kernel, is_negated, traits, written })
    }
}

/// Takes DataFusion's `lower` or `upper` off a string, for the matcher to apply as it reads.
fn without_conversion<'e>(
    subject: &'e PhysicalExprRef,
    compiler: Compiler,
) -> (&'e PhysicalExprRef, Option<Case>) {
    if let Some(call) = subject.downcast_ref::<ScalarFunctionExpr>()
        && let [string] = call.args()
        && is_built_in(call.fun())
        && string.data_type(compiler.schema).is_ok_and(|t| PatternList::supports(&t))
    {
        match call.name() {
            "lower" => return (string, Some(Case::Lower)),
            "upper" => return (string, Some(Case::Upper)),
            _ => {}
        }
    }
    (subject, None)
}

fn masking(argument: &Argument, mode: Mode) -> Masking {
    let traits = argument.traits;
    if mode == Mode::ForceEnable || !argument.gathers() || traits.barrier != Barrier::None {
        return Masking::Always;
    }
    // A user can see which rows a function gets, so there the hint counts and not the timings.
    match (traits.user_defined, traits.expensive, traits.can_fail) {
        (true, true, _) => Masking::Always,
        (true, false, false) => Masking::Never,
        _ => Masking::WhenItPays,
    }
}
