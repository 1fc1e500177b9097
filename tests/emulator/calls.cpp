#include "calls.h"

#include <unistd.h>

#include <atomic>
#include <cstring>
#include <mutex>

#include "memory.h"

struct Dtype {
  const char* name;
  Type type;
  int moves, reduces, reduces_unevenly;  // the last is ReduceScatterV
  bool multiplies;
};

// By HcclDataType. The limits are those of HCCL's API reference.
static const Dtype DTYPES[] = {
    {"int8", INT8, ALL, ALL, ALL, true},
    {"int16", INT16, ALL, ALL, ALL, false},
    {"int32", INT32, ALL, ALL, ALL, true},
    {"fp16", FP16, ALL, ALL, ALL, true},
    {"fp32", FP32, ALL, ALL, ALL, true},
    {"int64", INT64, ALL, ALL, A3 | A950, true},
    {"uint64", UINT64, ALL, A950, NONE, true},
    {"uint8", UINT8, ALL},
    {"uint16", UINT16, ALL},
    {"uint32", UINT32, ALL},
    {"fp64", FP64, ALL, A950, NONE, true},
    {"bf16", BF16, ALL, ALL, ALL, false},
    {"int128", UINT8, NONE},
    {"reserved", UINT8, NONE},
    {"hif8", UINT8, A950},
    {"fp8e4m3", UINT8, A950},
    {"fp8e5m2", UINT8, A950},
    {"fp8e8m0", UINT8, A950},
};
const int RESERVED = 13;
static const char* OPS[] = {"sum", "prod", "max", "min", "none"};

static const Dtype& dtype_of(int dtype) { return DTYPES[size_t(dtype) < std::size(DTYPES) ? dtype : RESERVED]; }
Type element_type(int dtype) { return dtype_of(dtype).type; }

// HCCL blames the dtype even where it is the operator that it lacks, and says "not supported" only in its log.
static int unsupported(const char* check, const Dtype& dtype) {
  return fail(HCCL_E_NOT_SUPPORT, std::string("EI0003: In [") + check + "], value [" + dtype.name +
                                      "] for parameter [dataType] is invalid. Reason: The collective communication operator has an invalid argument.");
}

static int refusal(const Call& call) {
  static const Chips here = family();
  static const bool no_prod = number("NO_PROD", 0);
  static const double failing_bytes = number("CALL_ERROR_BYTES", -1);
  const Dtype& dtype = dtype_of(call.dtype);
  bool uneven = !strcmp(call.function, "HcclReduceScatterV");
  int chips = call.op == NO_OP ? dtype.moves : uneven ? dtype.reduces_unevenly : dtype.reduces;
  if (!(chips & here)) return unsupported("CheckDataType", dtype);
  if (call.op == PROD && (no_prod || !dtype.multiplies || (uneven && here != A950))) return unsupported("CheckReduceDataType", dtype);
  if (capturing() && strstr(("," + std::string(setting("NO_CAPTURE")) + ",").c_str(), ("," + std::string(call.function) + ",").c_str()))
    return fail(HCCL_E_NOT_SUPPORT, std::string("EI9999: [") + call.function + "] does not support stream capture in this mode.");
  if (call.whole_bytes == failing_bytes) return fail(HCCL_E_INTERNAL, std::string("EI9999: Inner error in [") + call.function + "].");
  return 0;
}

// ---- What holds up the host

// A function's first call builds its links. Across RoCE every captured call builds new ones, which stay.
static int build_links(const Call& call) {
  static const double link_us = number("LINK_US", 10e3), most_links = number("MOST_LINKS", 512);
  Comm* comm = call.comm;
  if (comm->linked.empty() && !take_memory(comm->buffer_bytes))
    return fail(HCCL_E_MEMORY, "EL0004: Failed to allocate memory for the communicator's buffers.");
  if (int error = comm->linked.empty() ? connect_devices(comm) : 0) return error;
  bool first = comm->linked.insert(call.function).second, again = capturing() && comm->over_roce;
  if (again && ++comm->captured_links > most_links) return fail(HCCL_E_INTERNAL, "EI0007: Failed to allocate resource[qp].");
  if (first || again) hold_host(link_us);
  return 0;
}

// Outside one mesh of an A2, in any mode but the AI CPU's, AlltoAllV waits for its stream, gathers all ranks' counts, and waits again.
static int gather_counts(const Call& call) {
  Comm* comm = call.comm;
  if (strcmp(call.function, "HcclAlltoAllV") || family() != A2 || comm->expansion == AI_CPU || comm->one_mesh || capturing()) return 0;
  Pieces everyone;
  for (u32 peer = 0; peer < comm->size; peer++) everyone.push_back({peer, nullptr, 0});
  if (int error = aclrtSynchronizeStream(call.stream)) return error;
  submit(call.stream, [=](double& clock) { transfer(comm, everyone, everyone, 0, clock); });
  return aclrtSynchronizeStream(call.stream);
}

// torch-npu hangs if its queue ends while Python is writing to it. Two busy cores would hit that far more often than a server.
static int after_reporting(int error) {
  static const double report_us = number("REPORT_US", 50e3);
  hold_host(report_us);
  return error;
}

static void come_late_once() {
  const double LATE_US = 300e3;
  static const double late_call = number("LATE_CALL", 0);
  static std::atomic<int> calls;
  if (++calls == late_call) hold_host(LATE_US);
}

// ---- The AI CPU

// Its cache takes no call that is in place, uneven or point to point, and none that crosses RoCE.
static std::string cache_key(const Call& call) {
  std::string function = call.function;
  bool never = function.ends_with("V") || function.find("Send") != function.npos || function == "HcclRecv";
  if (never || call.in_place || call.comm->over_roce || call.comm->expansion == AI_CPU_UNCACHED) return "";
  return function + " " + std::to_string(call.count) + " " + std::to_string(call.dtype) + " " + OPS[call.op];
}

// With retry on, a call between servers is expanded only once its stream has reached it.
static Task after_expansion(const Call& call, Task work) {
  static const bool retries = strstr(getenv("HCCL_OP_RETRY_ENABLE") ?: "", ":1");
  Comm* comm = call.comm;
  if (comm->expansion != AI_CPU && comm->expansion != AI_CPU_UNCACHED) return work;
  return [comm, work = std::move(work), key = cache_key(call), launched = now(), captured = capturing()](double& clock) {
    double from = retries && !comm->one_server ? clock : captured ? replay_start() : launched;
    clock = std::max(clock, comm->ai_cpu.expand(from, key));
    work(clock);
    comm->ai_cpu.call_ended(clock);
  };
}

// ---- AIV

// HCCL clears its flags only in a graph whose id is new to the communicator, and a destroyed graph's id is used again.
// A call that finds the flags of an earlier replay waits for nobody, so its result is wrong.
static Task with_stale_flags(const Call& call, Task work) {
  if (!capturing() || call.comm->expansion != ON_CORES) return work;
  auto [id, serial] = captured_graph();
  if (call.comm->graph_with_id.try_emplace(id, serial).first->second == serial) return work;
  return [output = call.output, work = std::move(work)](double& clock) {
    work(clock);
    if (output.bytes) output.data[output.bytes - 1] ^= 0x40;
  };
}

// ---- The record that the stand-in for the profiler reads. These two functions are not CANN's.

static std::mutex kernels_lock;
static FILE* kernels;

API void EmulatorStartProfile(const char* path) {
  std::lock_guard held(kernels_lock);
  kernels = fopen(path, "w");
}
API void EmulatorStopProfile() {
  std::lock_guard held(kernels_lock);
  fclose(kernels);
  kernels = nullptr;
}

// A part of a call's latency is the gap between two kernels. As on a device, a kernel includes its wait for the others,
// and for its expansion.
static void record_kernel(const Call& call, double start, double end) {
  static const double gap = number("GAP_US", 3.7), error = planted_error("kernel");
  start += std::min(gap, duration(call.comm, 0) / 2);
  std::lock_guard held(kernels_lock);
  if (kernels) fprintf(kernels, "%s %lu %s %.3f %.4f\n", call.function, call.count, dtype_of(call.dtype).name, start, error * (end - start));
}

int launch(const Call& call, Task work) {
  static const double faulting_bytes = number("DEVICE_ERROR_BYTES", -1), corrupted_bytes = number("CORRUPT_BYTES", -1);
  static const double graph_error = planted_error("graph"), direct_error = planted_error("direct");
  trace("%s ranks=%u count=%lu dtype=%s op=%s bytes=%lu captured=%d busy=%d memory=%s", call.function, call.comm->size, call.count,
        dtype_of(call.dtype).name, OPS[call.op], call.whole_bytes, capturing(), has_unfinished_task(call.stream),
        memory_mode(call.output.data));
  spend_host_time();
  come_late_once();
  for (auto step : {refusal, build_links, gather_counts})
    if (int error = step(call)) return after_reporting(error);
  if (capturing() && call.comm->expansion != HOST && call.comm->expansion != ON_CORES && !reserve_ai_cpu())
    return after_reporting(fail(HCCL_E_UNAVAIL, "EL0009: The stream resources are insufficient."));
  work = with_stale_flags(call, std::move(work));
  double planted = capturing() ? graph_error : gettid() == getpid() ? direct_error : 1;  // torch-npu calls from its own thread
  Task kernel = [call, planted, work = after_expansion(call, std::move(work))](double& clock) {
    double arrived = clock;
    lose_link(call.comm, call.whole_bytes);
    work(clock);
    clock += (planted - 1) * duration(call.comm, call.whole_bytes);
    if (call.whole_bytes == corrupted_bytes && call.output.bytes) call.output.data[call.output.bytes - 1] ^= 0x40;
    if (call.whole_bytes == faulting_bytes) break_device();
    record_kernel(call, arrived, clock);
  };
  return submit(call.stream, std::move(kernel));
}
