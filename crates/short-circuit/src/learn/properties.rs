//! What is known of an argument before it has run, and the order that follows from that alone.

use std::ops::BitOr;

/// What an argument must stay behind.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Barrier {
    #[default]
    None,
    /// Every earlier argument runs first.
    Pinned,
    /// Every earlier argument runs first, and every later one afterwards.
    Volatile,
}

/// The properties of an expression. `a | b` describes one that contains both.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Properties {
    pub expensive: bool,
    pub can_fail: bool,
    /// It has a built-in that panics on some values.
    pub can_panic: bool,
    /// It has a built-in whose time may go with the product of two values' sizes, so that no timing says
    /// what the next row will cost.
    pub is_quadratic: bool,
    pub barrier: Barrier,
    /// It calls a user's function, so the rest may rest on a wrong hint.
    pub user_defined: bool,
    /// It calls a function that is async or has a price, so every row counts.
    pub is_paid: bool,
}

impl Properties {
    pub(crate) const CHEAP: Self = Self {
        expensive: false,
        can_fail: false,
        can_panic: false,
        is_quadratic: false,
        barrier: Barrier::None,
        user_defined: false,
        is_paid: false,
    };
    pub(crate) const EXPENSIVE: Self = Self { expensive: true, ..Self::CHEAP };
    pub(crate) const PINNED: Self = Self { barrier: Barrier::Pinned, ..Self::CHEAP };
    pub(crate) const UNKNOWN: Self =
        Self { can_fail: true, barrier: Barrier::Pinned, user_defined: true, ..Self::EXPENSIVE };
    pub(crate) const PAID: Self = Self { is_paid: true, user_defined: true, ..Self::EXPENSIVE };

    pub(crate) fn panicking_if(self, can_panic: bool) -> Self {
        Self { can_fail: self.can_fail || can_panic, can_panic, ..self }
    }

    pub(crate) fn quadratic_if(self, is_quadratic: bool) -> Self {
        Self { is_quadratic, ..self }
    }

    /// Whether showing it a row that an earlier argument has decided could cost more than a better
    /// order would ever save. A panic is caught, but prints a message.
    pub(crate) fn is_too_costly_to_try(self) -> bool {
        self.can_panic || self.is_quadratic
    }

    pub(crate) fn failing_if(self, can_fail: bool) -> Self {
        Self { can_fail, ..self }
    }

    /// Whether it may run on any row, in any order.
    pub(crate) fn is_infallible(self) -> bool {
        !self.can_fail && self.barrier == Barrier::None
    }

    /// Whether somebody could tell which rows it has run on, so that its written place matters. An
    /// error alone leaves no trace, since it waits with its row.
    pub(crate) fn leaves_a_trace(self) -> bool {
        self.barrier != Barrier::None
    }

    pub(crate) fn is_traceless(self) -> bool {
        !self.leaves_a_trace()
    }

    /// Whether it has a function of the user's that must not be called more often than written.
    pub(crate) fn has_a_pinned_udf(self) -> bool {
        self.user_defined && self.leaves_a_trace()
    }

    pub(crate) fn is_volatile(self) -> bool {
        self.barrier == Barrier::Volatile
    }

    /// Whether stock DataFusion already evaluates it as well as we could.
    pub(crate) fn is_trivial(self) -> bool {
        self == Self::CHEAP
    }
}

impl BitOr for Properties {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            expensive: self.expensive || other.expensive,
            can_fail: self.can_fail || other.can_fail,
            can_panic: self.can_panic || other.can_panic,
            is_quadratic: self.is_quadratic || other.is_quadratic,
            barrier: self.barrier.max(other.barrier),
            user_defined: self.user_defined || other.user_defined,
            is_paid: self.is_paid || other.is_paid,
        }
    }
}

impl FromIterator<Properties> for Properties {
    fn from_iter<I: IntoIterator<Item = Properties>>(parts: I) -> Self {
        parts.into_iter().fold(Self::CHEAP, BitOr::bitor)
    }
}

/// The stable cheap-first partition of a junction's arguments, as indices.
///
/// The idea is DataFusion's; the difference is that only safe arguments overtake.
pub(crate) fn cheap_first(arguments: &[Properties]) -> Vec<usize> {
    if arguments.iter().any(|properties| properties.is_volatile()) {
        return (0..arguments.len()).collect();
    }
    let (mut front, mut back) = (Vec::new(), Vec::new());
    for (i, properties) in arguments.iter().enumerate() {
        if !properties.expensive && (properties.is_infallible() || back.is_empty()) {
            front.push(i);
        } else {
            back.push(i);
        }
    }
    front.append(&mut back);
    front
}
