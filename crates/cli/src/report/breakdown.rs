//! Who holds the live bytes at one moment. Scopes add up as a tree, and call sites across their callers.

use std::collections::HashMap;

use serde::Serialize;

use super::holders::largest;
use super::keys::Facet;
use super::tally::Usage;

#[derive(Clone, Serialize)]
pub struct Share {
    pub label: String,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Serialize)]
pub struct SiteShare {
    pub call_site: String,
    #[serde(flatten)]
    pub usage: Usage,
}

/// What each ranking leaves out: smaller holders, and blocks without such a label.
#[derive(Clone, Serialize)]
pub struct Rest {
    scopes: u64,
    names: u64,
    call_sites: u64,
    sizes: u64,
}

#[derive(Clone, Serialize)]
pub struct Breakdown {
    #[serde(flatten)]
    pub total: Usage,
    /// A scope includes those within it, which are listed too.
    pub scopes: Vec<Share>,
    pub names: Vec<Share>,
    pub call_sites: Vec<SiteShare>,
    pub sizes: Vec<Share>,
    rest_bytes: Rest,
}

impl Breakdown {
    /// No part may be a stack. Each ranking gets at most `rows`.
    pub fn of<'a>(total: Usage, parts: impl Iterator<Item = (Facet, &'a str, Usage)>, rows: usize) -> Self {
        let mut sums: [HashMap<&str, Usage>; 4] = Default::default();
        for (facet, text, usage) in parts.filter(|(_, text, usage)| !text.is_empty() && usage.blocks > 0) {
            let parents = text.match_indices('/').filter(|&(end, _)| facet == Facet::Scope && end > 0);
            for label in parents.map(|(end, _)| &text[..end]).chain([text]) {
                *sums[facet as usize].entry(label).or_default() += usage;
            }
        }
        let [scopes, names, sites, sizes] = sums.map(|sums| shares(largest(sums, rows)));
        let rest = |listed: &[Share], counts: fn(&Share) -> bool| {
            total.bytes - listed.iter().filter(|share| counts(share)).map(|share| share.usage.bytes).sum::<u64>()
        };
        let rest_bytes = Rest {
            scopes: rest(&scopes, |scope| parent(&scope.label).is_none()),
            names: rest(&names, |_| true),
            call_sites: rest(&sites, |_| true),
            sizes: rest(&sizes, |_| true),
        };
        Self { total, scopes, names, call_sites: site_shares(sites), sizes, rest_bytes }
    }
}

/// The scope that this one lies in.
pub fn parent(scope: &str) -> Option<&str> {
    scope.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty())
}

pub fn shares(ranking: Vec<(&str, Usage)>) -> Vec<Share> {
    ranking.into_iter().map(|(label, usage)| Share { label: label.into(), usage }).collect()
}

pub fn site_shares(shares: Vec<Share>) -> Vec<SiteShare> {
    shares.into_iter().map(|Share { label, usage }| SiteShare { call_site: label, usage }).collect()
}
