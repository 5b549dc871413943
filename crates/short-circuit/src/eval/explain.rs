//! How a junction shows in EXPLAIN and EXPLAIN ANALYZE.

use std::fmt::{self, Display, Formatter};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use recursive::recursive;

use super::{Argument, Junction, Kernel};
use crate::learn::Barrier;
use crate::tree::Kind;

impl Display for Junction {
    #[recursive]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut places = vec![0; self.arguments.len()];
        for (place, &index) in self.learner.plan().order.iter().enumerate() {
            places[index] = place + 1;
        }
        let has_run = self.totals.iter().any(|totals| totals.evaluated.load(Relaxed) > 0);

        f.write_str(if self.kind == Kind::Or { "ShortCircuitOr[" } else { "ShortCircuitAnd[" })?;
        for (i, (argument, totals)) in self.arguments.iter().zip(&self.totals).enumerate() {
            f.write_str(if i > 0 { "; " } else { "" })?;
            self.fmt_argument(argument, f)?;
            write!(f, " {{place={}", places[i])?;
            match argument.traits.barrier {
                Barrier::Volatile => f.write_str(", barrier=volatile")?,
                Barrier::Pinned => f.write_str(", barrier=pinned")?,
                Barrier::None if argument.traits.can_fail => f.write_str(", barrier=can_fail")?,
                Barrier::None => {}
            }
            if has_run {
                let (evaluated, decided) =
                    (totals.evaluated.load(Relaxed), totals.decided.load(Relaxed));
                let time = Duration::from_nanos(totals.nanos.load(Relaxed));
                write!(f, ", evaluated={evaluated}, decided={decided}, time={time:.2?}")?;
            }
            f.write_str("}")?;
        }
        f.write_str("]")
    }
}

impl Junction {
    fn fmt_argument(&self, argument: &Argument, f: &mut Formatter<'_>) -> fmt::Result {
        if let Kernel::Nested(junction) | Kernel::Shared(_, junction) = &argument.kernel {
            return write!(f, "{}{junction}", if argument.is_negated { "NOT " } else { "" });
        }
        for (i, expr) in argument.written.iter().enumerate() {
            if i > 0 {
                f.write_str(if self.kind == Kind::Or { " OR " } else { " AND " })?;
            }
            expr.fmt_sql(f)?;
        }
        Ok(())
    }
}
