"""Programs for beside_native.py. Usage: pytorch_programs.py {native,pooled} NAME...

Each prints a line of JSON: its name, and its result or its traceback.
"""

import contextlib
import ctypes
import gc
import json
import pickle
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path

import torch

MIB = 1 << 20
SLOW_CYCLES = 200_000_000


def empty(size, device="cuda"):
    return torch.empty(size, dtype=torch.uint8, device=device)


def afresh():
    gc.collect()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()


def statistics():
    counted = ("allocation.", "active.", "allocated_bytes.", "active_bytes.", "requested_bytes.", "num_ooms")
    readings = []

    def read(module):
        stats = module.memory_stats()
        assert module.memory_reserved() >= module.memory_allocated()
        assert module.max_memory_reserved() >= module.max_memory_allocated()
        readings.append({key: value for key, value in stats.items() if key.startswith(counted)})
        readings.append([sorted(stats), module.memory_allocated(), module.max_memory_allocated()])

    for module in (torch.cuda, torch.accelerator):
        tensors = [empty(size) for size in (1, 1000, 70_000, MIB, 4 * MIB, 64 * MIB)]
        read(module)
        del tensors[1::2]
        read(module)
        module.reset_peak_memory_stats()
        module.reset_accumulated_memory_stats()
        read(module)
        tensors.clear()
        readings.append(module.memory_reserved() >= 64 * MIB)
        module.empty_cache()
        readings.append(module.memory_reserved())
    return [readings, "Allocated memory" in torch.cuda.memory_summary()]


def raw_blocks():
    blocks = [torch.cuda.caching_allocator_alloc(1000, stream=stream) for stream in (None, torch.cuda.Stream())]
    during = torch.cuda.memory_allocated()
    for block in blocks:
        torch.cuda.caching_allocator_delete(block)
    return during - torch.cuda.memory_allocated()


def caching_off():
    """Each tensor is dropped under the other setting than it was made under."""
    before, side = torch.cuda.memory_allocated(), torch.cuda.Stream()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        cached = [empty(4 * MIB)]
    cached.append(empty(4 * MIB))
    torch.cuda.caching_allocator_enable(False)
    uncached = empty(MIB)
    for tensor in (*cached, uncached):
        tensor.record_stream(side)
    figures = [torch.cuda.memory_allocated() - before]
    del cached, tensor
    torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(1000))
    torch.cuda.caching_allocator_enable(True)
    uncached.record_stream(side)
    del uncached, pool
    return [*figures, torch.cuda.memory_allocated() - before]


def profiler():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        kept = empty(4 * MIB)
        empty(1000)
    del kept
    return {row.key: row.self_device_memory_usage for row in profile.key_averages() if row.self_device_memory_usage}


def history():
    from torch.cuda import _memory_viz

    torch.cuda.memory._record_memory_history(stacks="python")
    kept = [empty(size) for size in (1000, 4 * MIB)]
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        kept.append(empty(2000))
    empty(64 * MIB)
    with tempfile.NamedTemporaryFile() as file:
        torch.cuda.memory._dump_snapshot(file.name)
        snapshot = pickle.loads(Path(file.name).read_bytes())
    torch.cuda.memory._record_memory_history(None)
    kept.clear()
    del pool

    segments = snapshot["segments"]
    trace = [entry for entry in snapshot["device_traces"][0] if entry["action"].startswith(("alloc", "free"))]
    assert all(sum(block["size"] for block in it["blocks"]) == it["total_size"] for it in segments)
    for entry in trace:
        assert any(0 <= entry["addr"] - it["address"] <= it["total_size"] - entry["size"] for it in segments)
        assert abs(entry["time_us"] / 1e6 - time.time()) < 100
    for view in (_memory_viz.segsum, _memory_viz.trace, _memory_viz.trace_plot, _memory_viz.segment_plot):
        assert view(snapshot)
    live = [block for it in segments for block in it["blocks"] if block["state"] == "active_allocated"]
    return [
        [[entry["action"], entry["size"], entry["frames"][0]["name"]] for entry in trace],
        sorted([block["requested_size"], block["frames"][0]["name"]] for block in live if block["frames"]),
    ]


def observers():
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(
        lambda device, size, total, free: seen.append([device, size, total, free > 0, "segments" in snapshot()])
    )
    snapshot = torch.cuda.memory._snapshot
    for route in (contextlib.nullcontext(), torch.cuda.use_mem_pool(torch.cuda.MemPool())):
        with route, contextlib.suppress(torch.OutOfMemoryError):
            empty(1 << 40)
    return [list(seen), torch.cuda.memory_stats()["num_ooms"]]


def fits(size):
    try:
        return empty(size) is not None
    except torch.OutOfMemoryError:
        return False


def caches_give_way():
    """Under one cap, ordinary tensors and a private pool take turns."""
    torch.cuda.set_per_process_memory_fraction(1024 * MIB / torch.cuda.mem_get_info()[1])
    verdicts = [torch.cuda.get_per_process_memory_fraction() < 0.5, fits(700 * MIB)]
    # The native allocator keeps its cache while a private pool is open.
    if torch.cuda.get_allocator_backend() == "native":
        torch.cuda.empty_cache()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        private = empty(700 * MIB)
    verdicts += [torch.cuda.memory_reserved() <= 1024 * MIB, fits(700 * MIB)]
    del private, pool
    verdicts.append(fits(700 * MIB))
    torch.cuda.set_per_process_memory_fraction(1.0)
    return verdicts


def mem_pool():
    before, pool = torch.cuda.memory_allocated(), torch.cuda.MemPool()
    outside = empty(4 * MIB)
    with torch.cuda.use_mem_pool(pool):
        inside = empty(32 * MIB)
    inside.record_stream(torch.cuda.Stream())
    figures = [pool.use_count(), [it["allocated_size"] for it in pool.snapshot()]]
    del outside
    later = empty(2 * MIB)
    del inside, later
    return [*figures, torch.cuda.max_memory_allocated() - before, torch.cuda.memory_allocated() - before]


def checkpoints():
    """The calls with which `reduce-overhead` takes a graph's memory back to an earlier state."""
    before, graph = torch.cuda.memory_allocated(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor = empty(4 * MIB)
    address, state = tensor.data_ptr(), torch._C._cuda_getCheckpointState(0, graph.pool())
    del tensor
    freed = torch.cuda.memory_allocated()
    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("cuda", 0), 4 * MIB)
    torch._C._cuda_setCheckpointPoolState(0, state, [], [storage._cdata])
    verdicts = [torch._C._has_Standard_Deleter(storage._cdata), torch.cuda.memory_allocated() - freed]
    verdicts.append(torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), {address}))
    torch._C._free_And_Remove_DeleterFn(storage._cdata)
    return [*verdicts, torch.cuda.memory_allocated() - before]


def recorded_stream():
    """Once the other stream has passed the free, the memory is used again."""
    side = torch.cuda.Stream()
    for _ in range(20):
        empty(64 * MIB).record_stream(side)
        side.synchronize()
    return torch.cuda.max_memory_reserved() <= 128 * MIB


def emptied_while_another_stream_reads():
    """No stream is recorded. That is safe, since the tensor's own stream waits for the reader before it goes on."""
    side, copy = torch.cuda.Stream(), empty(256 * MIB).zero_()
    torch.cuda._sleep(1)
    with torch.cuda.stream(side):
        tensor = empty(256 * MIB)
        tensor[-1:].copy_(torch.tensor([7], dtype=torch.uint8))
    torch.cuda.current_stream().wait_stream(side)
    torch.cuda._sleep(SLOW_CYCLES)
    copy.copy_(tensor)
    del tensor
    side.synchronize()
    torch.cuda.empty_cache()
    side.wait_stream(torch.cuda.current_stream())
    return copy[-1].item()


def dropped_where_it_was_used():
    """Likewise, and a third stream must not get the memory meanwhile."""
    driver, gate = ctypes.CDLL("libcuda.so.1"), threading.Event()
    maker, reader, third = (torch.cuda.Stream() for _ in range(3))
    wait = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: gate.wait(60) and None)
    torch.cuda.empty_cache()
    with torch.cuda.stream(maker):
        tensor = empty(64 * MIB)
    address = tensor.data_ptr()
    with torch.cuda.stream(reader):
        assert driver.cuLaunchHostFunc(ctypes.c_void_p(reader.cuda_stream), wait, None) == 0
        del tensor
    maker.synchronize()
    with torch.cuda.stream(third):
        successors = [empty(64 * MIB) for _ in range(3)]
    gate.set()
    reader.synchronize()
    return [abs(successor.data_ptr() - address) >= 64 * MIB for successor in successors]


def copies_between_devices():
    values = torch.arange(3 * MIB, dtype=torch.int32)
    there = values.to("cuda:0").to("cuda:1")
    return [torch.equal(tensor.cpu(), values) for tensor in (there, there.to("cuda:0"))]


def recorded_on_another_device():
    """The tensor is kept from its own stream until the other device's has passed the free."""
    driver, side, gate = ctypes.CDLL("libcuda.so.1"), torch.cuda.Stream(1), threading.Event()
    wait = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: gate.wait(60) and None)
    # Growing may wait for the devices, so the cache has room for both beforehand.
    tensor, successor = empty(64 * MIB, "cuda:0"), empty(64 * MIB, "cuda:0")
    address = tensor.data_ptr()
    del successor
    with torch.cuda.device(1):
        torch.cuda.synchronize()
        assert driver.cuLaunchHostFunc(ctypes.c_void_p(side.cuda_stream), wait, None) == 0
    tensor.record_stream(side)
    del tensor
    successor = empty(64 * MIB, "cuda:0")
    is_apart = abs(successor.data_ptr() - address) >= 64 * MIB
    gate.set()
    side.synchronize()
    held = torch.cuda.memory_reserved(0)
    empty(64 * MIB, "cuda:0")
    return [is_apart, torch.cuda.memory_reserved(0) - held]


def graphs_share_a_pool():
    source = torch.zeros(16 * MIB, device="cuda")
    pool, graphs, before = torch.cuda.graph_pool_handle(), [], torch.cuda.memory_reserved()
    for number in range(32):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=pool):
            result = ((source + number) * 2)[:8].clone()
        graphs.append((graph, result))
    grown = torch.cuda.memory_reserved() - before
    source.fill_(1)
    return {"values": [(graph.replay(), result[0].item())[1] for graph, result in graphs], "grown": grown}


def cudnn_benchmark():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        loss = torch.nn.Conv2d(8, 16, 3).cuda()(torch.randn(4, 8, 32, 32, device="cuda")).square().mean()
        loss.backward()
    return round(loss.item(), 3)


def reduce_overhead():
    from torch._dynamo.utils import counters
    from torch._inductor.cudagraph_trees import get_container

    @torch.compile(mode="reduce-overhead")
    def branches(values):
        values = values * 2 + 1
        # A second branch after a replay makes PyTorch restore the allocator's checkpoint.
        return values + 3 if values.sum() > 0 else values - 3

    results = []
    for sign in (1, 1, 1, -1, -1, -1, 1):
        torch.compiler.cudagraph_mark_step_begin()
        results.append(branches(torch.full((1000,), float(sign), device="cuda"))[0].item())
    return [results, counters["inductor"]["cudagraph_skips"], get_container(0).tree_manager.debug_checkpointing_counter]


def receive(tensors, verdicts):
    own = torch.tensor([1]).cuda()
    for _ in range(3):
        tensor = tensors.get(timeout=60)
        verdicts.put(tensor[-1].item())
        tensor[:1].copy_(own)
        torch.cuda.synchronize()
        del tensor
    verdicts.put(None)


def sharing():
    """The receiver has not chosen the plug-in, and has used the GPU already."""
    context = torch.multiprocessing.get_context("spawn")
    tensors, verdicts = context.Queue(), context.Queue()
    receiver = context.Process(target=receive, args=(tensors, verdicts), daemon=True)
    receiver.start()
    sent, seen = [torch.arange(count).cuda() for count in (10, 70_000, 3_000_000)], []
    for tensor in sent:
        tensors.put(tensor[1:])
        seen.append(verdicts.get(timeout=60))
    verdicts.get(timeout=60)
    receiver.join()
    return [seen, [tensor[:3].tolist() for tensor in sent], receiver.exitcode]


def transformers_calls():
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes)).save_pretrained(folder)
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="auto")
        prompt = torch.arange(8, device="cuda")[None]
        tokens = model.generate(prompt, max_new_tokens=6, do_sample=False, cache_implementation="static")
        options = {"max_steps": 2, "report_to": [], "skip_memory_metrics": False, "save_strategy": "no"}
        rows = [{"input_ids": list(range(16)), "labels": list(range(16))}] * 16
        trainer = transformers.Trainer(model, transformers.TrainingArguments(folder, **options), train_dataset=rows)
        metrics = trainer.train().metrics
    return [
        model.device.type,
        tokens.tolist(),
        round(metrics["train_loss"], 3),
        metrics["train_mem_gpu_alloc_delta"] > 0,
    ]


def lightning_calls():
    import lightning
    from lightning.fabric.plugins.environments import LightningEnvironment

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Conv2d(3, 4, 3)

        def training_step(self, batch, _):
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        trainer = lightning.Trainer(
            accelerator="gpu",
            devices=1,
            benchmark=True,
            max_steps=3,
            log_every_n_steps=1,
            logger=lightning.pytorch.loggers.CSVLogger(folder),
            callbacks=[lightning.pytorch.callbacks.DeviceStatsMonitor()],
            plugins=[LightningEnvironment()],
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
        trainer.fit(model := Model(), torch.utils.data.DataLoader(torch.randn(12, 3, 16, 16), batch_size=4))
        columns = next(Path(folder).rglob("metrics.csv")).read_text().splitlines()[0].split(",")
    return [sorted(columns), round(model.layer.weight.sum().item(), 2)]


def outlives_its_stream():
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    before = torch.cuda.memory_allocated()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        addresses = {empty(4 * MIB).data_ptr() for _ in range(100)}
        tensor = empty(4 * MIB)
    torch.cuda.synchronize()
    assert driver.cuStreamDestroy_v2(handle) == 0
    del tensor
    torch.cuda.empty_cache()
    return [len(addresses), torch.cuda.memory_allocated() - before]


def dropped_in_a_host_function():
    before, stream = torch.cuda.memory_reserved(), torch.cuda.Stream()
    tensors = [empty(64 * MIB)]
    with torch.cuda.stream(stream):
        tensors.append(empty(64 * MIB))
    drop = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: tensors.clear())
    assert ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(ctypes.c_void_p(stream.cuda_stream), drop, None) == 0
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return [len(tensors), torch.cuda.memory_reserved() - before]


def green_context():
    from torch.cuda.green_contexts import GreenContext

    green = GreenContext.create(num_sms=16, device_id=0)
    green.set_context()
    tensor = empty(256 * MIB).fill_(0)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    torch.cuda._sleep(SLOW_CYCLES)
    tensor.fill_(1)
    del tensor
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    value = empty(8).fill_(2)[0].item()
    green.pop_context()
    return value


def dropped_in_a_green_context():
    """The tensor is older than the context, and its memory goes to another stream if it is thought to be idle."""
    from torch.cuda.green_contexts import GreenContext

    green, side = GreenContext.create(num_sms=16, device_id=0), torch.cuda.Stream()
    tensor = empty(256 * MIB).fill_(0)
    green.set_context()
    empty(8).fill_(0)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    torch.cuda._sleep(SLOW_CYCLES)
    tensor.fill_(1)
    del tensor
    green.pop_context()
    with torch.cuda.stream(side):
        successor = empty(256 * MIB).fill_(2)
    torch.cuda.synchronize()
    return successor.min().item()


if __name__ == "__main__":
    if sys.argv[1] == "pooled":
        import cudapool

        cudapool.use_in_pytorch()
        assert torch.cuda.get_allocator_backend() == "cudapool"
    torch.cuda.init()
    for name in sys.argv[2:]:
        try:
            afresh()
            outcome = {"result": globals()[name]()}
        except Exception:
            outcome = {"error": traceback.format_exc()}
        print(json.dumps({"program": name, **outcome}), flush=True)
