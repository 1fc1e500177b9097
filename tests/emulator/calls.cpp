#include "calls.h"

#include <cstring>
#include <mutex>

// The chips on which something works.
enum Chips { NONE = 0, A2 = 1, A3 = 2, A950 = 4, ALL = 7 };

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
  static const Chips here = strstr(chip(), "Ascend950") ? A950 : strstr(chip(), "Ascend910_93") ? A3 : A2;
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

static void record_kernel(const Call& call, double start, double end) {
  std::lock_guard held(kernels_lock);
  if (kernels) fprintf(kernels, "%s %lu %s %.3f %.4f\n", call.function, call.count, dtype_of(call.dtype).name, start, end - start);
}

int launch(const Call& call, Task work) {
  static const double faulting_bytes = number("DEVICE_ERROR_BYTES", -1), corrupted_bytes = number("CORRUPT_BYTES", -1);
  trace("%s ranks=%u count=%lu dtype=%s op=%s bytes=%lu captured=%d busy=%d memory=%s", call.function, call.comm->size, call.count,
        dtype_of(call.dtype).name, OPS[call.op], call.whole_bytes, capturing(), has_unfinished_task(call.stream),
        memory_mode(call.output.data));
  spend_host_time();
  if (int error = refusal(call)) return error;
  return submit(call.stream, [call, work = std::move(work)](double& clock) {
    double arrived = clock;
    work(clock);
    if (call.whole_bytes == corrupted_bytes && call.output.bytes) call.output.data[call.output.bytes - 1] ^= 0x40;
    if (call.whole_bytes == faulting_bytes) break_device();
    record_kernel(call, arrived, clock);  // as on a device, a kernel includes its wait for the others
  });
}
