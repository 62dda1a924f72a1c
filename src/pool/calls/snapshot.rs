//! Everything that the pool holds, as JSON. docs/debugging.md describes the keys.

use std::collections::{HashMap, HashSet};

use super::check::check_in_debug_builds;
use crate::base::{Addr, Kind, Size};
use crate::driver::dropped_errors;
use crate::observe::json::{Json, object};
use crate::observe::labels::{self, Labels};
use crate::observe::{Stats, Tag, Unpooled};
use crate::options::{self, UNLIMITED};
use crate::pool::live::details;
use crate::pool::order::stream::{NamedBy, Stream, StreamKey};
use crate::pool::order::ticket::Ticket;
use crate::pool::registry::accounts::{self, pools_of};
use crate::pool::registry::pool::Pool;
use crate::pool::store::arenas::ArenaId;
use crate::pool::store::budget::{Account, Budget, Limit, budgets};
use crate::pool::store::heap::HeapId;
use crate::pool::store::index::{self, Home};
use crate::pool::store::spills::Spill;
use crate::pool::store::state::State;
use crate::pool::store::whole_blocks::Whole;
use crate::pool::thread::cache::drain_caches;
use crate::ranges::{Lane, Tick};
use crate::source::Source;

/// Raised when a key changes its meaning or goes away.
const FORMAT: u64 = 1;

/// What stands between a block that is not live and its next owner.
#[derive(Clone, Copy)]
enum Awaited {
    Nothing,
    Stream(StreamKey),
    Context,
    Graph,
    Importer,
}

#[derive(Clone)]
enum Status {
    Live {
        address: Addr,
        size: Size,
        tag: Tag,
        references: u32,
        spilled: Size,
    },
    Cached(Awaited),
    Parked(Awaited),
    Scratch(ArenaId),
    /// Another thread is allocating or freeing it, or has just put it in its own cache.
    Changing,
}

/// A block, or with no status a driver allocation.
struct Piece {
    source: Source,
    address: Addr,
    size: Size,
    status: Option<Status>,
}

pub fn of_everything() -> String {
    check_in_debug_builds();
    let dropped = dropped_errors();
    let options = options::OPTIONS.iter().map(|option| (option.name, Json::Text(option.text())));
    let all = object! {
        "format": FORMAT,
        "version": env!("CARGO_PKG_VERSION"),
        "options": Json::Object(options.collect()),
        "budgets": Json::list(budgets().map(describe_budget)),
        "names": describe_labels(labels::names()),
        "scopes": describe_labels(labels::scopes()),
        "dropped_errors": object! { "count": dropped.count, "last": dropped.last.as_ref().map(|error| error.message()) },
    };
    all.to_string()
}

/// The kind, pointer, requested and spilled sizes, and tag of each, as they were at one moment.
pub fn live_blocks(pool: &Pool) -> impl Iterator<Item = (Kind, Addr, [Size; 2], Tag)> + use<> {
    copy(pool).into_iter().filter_map(|piece| match piece.status? {
        Status::Live { address, size, spilled, tag, .. } => Some((piece.source.kind(), address, [size, spilled], tag)),
        _ => None,
    })
}

fn behind(stream: &Stream, tick: Tick) -> Awaited {
    if stream.finished() >= tick { Awaited::Nothing } else { Awaited::Stream(stream.key) }
}

fn awaited(ticket: &Ticket) -> Awaited {
    match ticket {
        Ticket::Stream(stream, _) => Awaited::Stream(stream.key),
        Ticket::Context(..) | Ticket::Fences(..) => Awaited::Context,
        Ticket::Graph(_) => Awaited::Graph,
    }
}

/// The driver allocations of a pool, and the ranges within them. Those that are taken get their status later.
fn copy_memory(pool: &Pool, state: &State) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let streams = state.pending_streams(|_| true);
    for (id, heap) in state.heaps().iter() {
        let mut add = |address, size, status| pieces.push(Piece { source: id.source(), address, size, status });
        heap.extents.iter().for_each(|(&address, extent)| add(address, extent.size, None));
        for stream in streams.iter().map(Some).chain([None]) {
            for range in heap.ranges.free_in(stream.map_or(Lane::CLEAN, |it| it.lane)).map(|id| &heap.ranges[id]) {
                let awaited = stream.map_or(Awaited::Nothing, |stream| behind(stream, range.tick));
                add(range.start, range.size, Some(Status::Cached(awaited)));
            }
        }
        // A stitched block is listed at its own address, in place of the ranges that it stands for.
        let mut stitched = HashSet::new();
        for stitch in state.stitches().iter().filter(|_| id == HeapId::LARGE_PAGES) {
            if let Some(nodes) = stitch.live_ranges() {
                stitched.extend(nodes.iter().map(|&node| heap.ranges[node].start));
                add(stitch.start, nodes.iter().map(|&node| heap.ranges[node].size).sum(), Some(Status::Changing));
            }
        }
        let is_block = |start| heap.extent_around(start).is_some() && !stitched.contains(&start);
        for range in heap.ranges.taken().filter(|range| is_block(range.start)) {
            let listing = index::find(range.start).filter(|it| it.entry.home() == Home::new(pool.id, id));
            let live = |size| Status::Live {
                address: range.start,
                size,
                tag: Tag::default(),
                references: 1,
                spilled: Size::ZERO,
            };
            add(range.start, range.size, Some(listing.map_or(Status::Changing, |it| live(it.requested()))));
        }
    }
    for (Whole { source, size, address }, freed) in state.whole_blocks().all() {
        let status = freed.map_or(Status::Changing, |idle| {
            Status::Cached(idle.stream.as_ref().map_or(Awaited::Nothing, |stream| behind(stream, idle.tick)))
        });
        pieces.extend([None, Some(status)].map(|status| Piece { source, address, size, status }));
    }
    let pages = state.spills().iter().flat_map(Spill::device_pages).map(|page| (page.home, page.size, None));
    let blocks = state.spills().blocks().map(|(address, size)| (address, size, Some(Status::Changing)));
    pieces.extend(pages.chain(blocks).map(|(address, size, status)| Piece {
        source: Source::Pages,
        address,
        size,
        status,
    }));
    pieces
}

fn copy(pool: &Pool) -> Vec<Piece> {
    drain_caches(pool);
    let table = details::lock();
    let mut state = pool.lock();
    state.end_graphs();
    let mut pieces = copy_memory(pool, &state);
    let live = table.iter().filter(|(_, details)| details.block.pool == pool.id).map(|(&address, details)| {
        (
            &details.block,
            Status::Live {
                address,
                size: details.requested,
                tag: details.tag.clone(),
                references: details.references,
                spilled: state.spills().on_host(details.block.address),
            },
        )
    });
    let parked = state
        .parking()
        .iter()
        .map(|parked| (&parked.block, Status::Parked(parked.tickets.first().map_or(Awaited::Nothing, awaited))));
    let lent = state.loans().blocks().map(|block| (block, Status::Parked(Awaited::Importer)));
    let scratch: Vec<_> = state.arenas().pieces().map(|(id, it)| (state.block_of(it), Status::Scratch(id))).collect();
    let known: Vec<_> = live
        .chain(parked)
        .chain(lent)
        .chain(scratch.iter().map(|(block, status)| (block, status.clone())))
        .map(|(it, status)| Piece { source: it.source, address: it.address, size: it.size, status: Some(status) })
        .collect();
    drop((state, table));

    let mut known: HashMap<_, _> = known.into_iter().map(|piece| (piece.address, piece)).collect();
    for piece in pieces.iter_mut().filter(|piece| piece.status.is_some()) {
        piece.status = known.remove(&piece.address).map_or(piece.status.take(), |known| known.status);
    }
    // What is left was adopted, or came straight from the driver: each is an allocation of its own.
    pieces.extend(known.into_values().flat_map(|piece| [Piece { status: None, ..piece }, piece]));
    pieces
}

fn describe_budget(budget: &Budget) -> Json {
    let account = budget.account;
    let mut pieces: Vec<_> = pools_of(account).flat_map(copy).collect();
    pieces.retain(|piece| account.covers(piece.source.kind()));
    pieces.sort_by_key(|piece| piece.address);
    let limit = |limit| Some(budget.limit(limit)).filter(|&value| value != UNLIMITED);
    let kinds = Kind::ALL.into_iter().filter(|&kind| account.covers(kind));
    let kinds = kinds.map(|kind| (kind.name(), describe_stats(accounts::stats(account, |other| other == kind))));
    let allocations = |are_pages: bool| {
        let chosen = pieces.iter().filter(|it| it.status.is_none() && (it.source == Source::Pages) == are_pages);
        Json::list(chosen.map(|piece| Json::Object(piece.fields())))
    };
    object! {
        "budget": match account {
            Account::Device(_) => "device",
            Account::Pinned => "pinned",
            Account::System => "system",
        },
        "device": account.device().map(|device| device.0 as u64),
        "total_bytes": budget.total,
        "held_bytes": budget.pooled(),
        "unpooled": Json::Object(Unpooled::ALL.map(|what| (what.name(), budget.unpooled.of(what).now().into())).into()),
        "limits": object! {
            "held_bytes": limit(Limit::Held),
            "cached_bytes": limit(Limit::Cached),
            "cached_blocks": limit(Limit::CachedBlocks),
        },
        "stats": Json::Object(kinds.collect()),
        "segments": allocations(false),
        "pages": allocations(true),
        "blocks": Json::list(pieces.iter().filter(|it| it.status.is_some()).map(|it| Json::Object(it.fields()))),
    }
}

impl Piece {
    fn fields(&self) -> Vec<(&'static str, Json)> {
        let mut fields = vec![
            ("address", Json::address(self.address)),
            ("size", self.size.into()),
            ("kind", self.source.kind().name().into()),
        ];
        match self.status {
            None => {}
            Some(Status::Live { address, size, ref tag, references, spilled }) => fields.extend([
                ("state", "live".into()),
                ("pointer", Json::address(address)),
                ("requested", size.into()),
                ("name", tag.name().into()),
                ("scope", tag.scope().into()),
                ("references", u64::from(references).into()),
                ("spilled", spilled.into()),
            ]),
            Some(Status::Cached(awaited)) => fields.extend([("state", "cached".into()), awaited.field()]),
            Some(Status::Parked(awaited)) => fields.extend([("state", "parked".into()), awaited.field()]),
            Some(Status::Scratch(arena)) => {
                let arena = match arena {
                    ArenaId::Own(capture) => format!("capture {capture}"),
                    ArenaId::Shared(number) => format!("shared {number}"),
                };
                fields.extend([("state", "parked".into()), Awaited::Graph.field(), ("arena", Json::Text(arena))]);
            }
            Some(Status::Changing) => fields.push(("state", "changing".into())),
        }
        fields
    }
}

impl Awaited {
    fn field(self) -> (&'static str, Json) {
        let value = match self {
            Awaited::Nothing => Json::Null,
            Awaited::Stream(StreamKey { id, named_by: NamedBy::Stream }) => Json::Text(format!("stream {id}")),
            Awaited::Stream(_) => "default stream".into(),
            Awaited::Context => "context".into(),
            Awaited::Graph => "graph".into(),
            Awaited::Importer => "importer".into(),
        };
        ("awaits", value)
    }
}

fn describe_stats(stats: Stats) -> Json {
    macro_rules! fields {
        ($($field:ident)*) => { Json::Object(vec![$((stringify!($field), stats.$field.into())),*]) };
    }
    fields!(active_bytes peak_active_bytes held_bytes peak_held_bytes cached_bytes peak_cached_bytes
        allocations frees hits misses failures driver_allocations driver_frees page_moves graph_bytes unpooled_bytes
        peak_unpooled_bytes spilled_bytes peak_spilled_bytes host_page_bytes host_pages_made)
}

fn describe_labels(labels: &Labels) -> Json {
    Json::list(labels.holders(None).into_iter().map(|(label, usage)| {
        object! { "label": &*label.text, "bytes": usage.bytes, "peak_bytes": usage.peak_bytes, "blocks": usage.blocks }
    }))
}
