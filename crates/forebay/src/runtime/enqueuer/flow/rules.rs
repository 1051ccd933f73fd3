//! A queue's limits and pauses, as Postgres keeps them.

use std::collections::HashMap;

use tokio::time::Instant;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Rule {
    pub(crate) concurrency: Option<usize>,
    /// Jobs a second.
    pub(crate) rate: Option<f64>,
    pub(crate) paused: bool,
}

impl Rule {
    /// The seconds between jobs, if they are too many for a new leader simply to wait out.
    pub(crate) fn long_gap(self) -> Option<f64> {
        self.rate.map(f64::recip).filter(|&gap| gap > 1.0)
    }
}

#[derive(Default)]
pub(crate) struct Rules {
    pub(crate) queue: Rule,
    each_tenant: Rule,
    tenants: HashMap<String, Rule>,
    /// When the first of the timed pauses ends, and these rules must be read again.
    pub(crate) pause_ends_at: Option<Instant>,
}

impl Rules {
    /// `tenant` is empty for the queue as a whole, and `*` for each tenant's default.
    pub(crate) fn set(&mut self, tenant: &str, rule: Rule) {
        match tenant {
            "" => self.queue = rule,
            "*" => self.each_tenant = rule,
            name => drop(self.tenants.insert(name.to_owned(), rule)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        [self.queue, self.each_tenant] == [Rule::default(); 2] && self.tenants.is_empty()
    }

    pub(crate) fn paused_tenants(&self) -> usize {
        self.tenants.values().filter(|rule| rule.paused).count()
    }

    /// Jobs without a tenant have only the queue's rule.
    pub(crate) fn of(&self, tenant: &str) -> Rule {
        let default = if tenant.is_empty() { Rule::default() } else { self.each_tenant };
        self.tenants.get(tenant).map_or(default, |own| Rule {
            concurrency: own.concurrency.or(default.concurrency),
            rate: own.rate.or(default.rate),
            paused: own.paused,
        })
    }
}
