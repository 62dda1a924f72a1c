//! Traces of imagined programs, whose right answers are known.

use std::fmt::Write;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub const SPILLING: &str = "Action,Pointer,Size,Name,Stack,Spilled
allocate,0x1,1000,weights,load (a.py:1),
allocate,0x2,500,cache,grow (a.py:2),400
allocate,0x3,300,logits,head (a.py:3),300
home,0x2,500,cache,,
free,0x3,300,logits,,
allocate,0x4,1000,cache,grow (a.py:2),600
free,0x2,500,cache,,
";

/// Writes a trace. A label is the Name, Scope and Stack fields.
pub struct Program {
    pub trace: String,
    micros: u64,
    blocks: u64,
}

impl Program {
    pub fn new() -> Self {
        Self { trace: "Time,Action,Pointer,Size,Name,Scope,Stack,Reason\n".into(), micros: 0, blocks: 0 }
    }

    pub fn wait(&mut self, seconds: f64) -> &mut Self {
        self.micros += (seconds * 1e6).round() as u64;
        self
    }

    pub fn allocate(&mut self, size: u64, label: &str) -> u64 {
        self.blocks += 1;
        self.row(&format!("allocate,{:#x},{size},{label},", self.blocks));
        self.blocks
    }

    /// A block that has only a call site.
    pub fn at(&mut self, site: &str, size: u64) -> u64 {
        self.allocate(size, &format!(",,{site} < main"))
    }

    pub fn free(&mut self, blocks: impl IntoIterator<Item = u64>) {
        blocks.into_iter().for_each(|block| self.row(&format!("free,{block:#x},0,,,,")));
    }

    fn row(&mut self, fields: &str) {
        let (seconds, micros) = (self.micros / 1_000_000, self.micros % 1_000_000);
        writeln!(self.trace, "{}:{}:{}.{micros:06},{fields}", seconds / 3600, seconds / 60 % 60, seconds % 60).unwrap();
    }
}

/// Twenty layers that each hold less than the embedding, and then a failure.
pub fn layers() -> String {
    let mut program = Program::new();
    program.allocate(GIB, "table,embedding,embed (net.c:3) < main (net.c:50)");
    program.wait(1.0).allocate(MIB, ",,");
    for layer in 0..20 {
        let stack = format!("c10::allocate < reserve (net.c:7) < block (net.c:{}) < main (net.c:51)", 20 + layer);
        program.wait(1.0).allocate(300 * MIB, &format!("keys,net/block{layer},{stack}"));
    }
    let reason = "out of memory on device 0: asked for 2.00 GiB, but it would pass the limit of 8.00 GiB \
                  (CUDAPOOL_LIMIT). Largest scopes: net 5.86 GiB. It cannot spill: no room";
    program.wait(1.0).row(&format!("allocate failure,(nil),{},logits,,head (net.c:9),\"{reason}\"", 2 * GIB));
    program.trace
}

/// Forty steps of `seconds` each. A batch lives in the first half of each, and 10 MiB of each stay until the exit.
pub fn leak(seconds: f64) -> String {
    let mut program = Program::new();
    let mut kept: Vec<_> = (0..10).map(|_| program.at("load", 200 * MIB)).collect();
    for _ in 0..40 {
        let batch = program.at("step", GIB);
        program.wait(seconds / 2.0).free([batch]);
        kept.push(program.at("log", 10 * MIB));
        program.wait(seconds / 2.0);
    }
    program.free(kept);
    program.trace
}

/// Ten rounds of 10 s: thousands of brief blocks and a spike to 9 GiB, then 3 GiB for 8 s, and 1 GiB for 2 s.
pub fn plateaus() -> String {
    let mut program = Program::new();
    program.at("load", GIB);
    for _ in 0..10 {
        for _ in 0..5000 {
            let brief = program.wait(1e-6).at("brief", MIB);
            program.wait(1e-6).free([brief]);
        }
        let (batch, spike) = (program.at("batch", 2 * GIB), program.at("spike", 6 * GIB));
        program.wait(1e-5).free([spike]);
        program.wait(7.99).free([batch]);
        program.wait(2.0);
    }
    program.at("end", 1);
    program.trace
}
