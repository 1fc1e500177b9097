#include "ai_cpu.h"

const int AICPU_TS = 2, CCU_SCHED = 6, AICPU = 7;  // AIV and the CCU's modes lie between the first two

static std::string exported_mode() { return getenv("HCCL_OP_EXPANSION_MODE") ?: ""; }
static bool is_950_on_cann_9_0() { return family() == A950 && std::string(setting("VERSION")).starts_with("9.0"); }

int check_expansion(int configured) {
  if (family() == A950 && configured == AICPU) return fail(HCCL_E_NOT_SUPPORT, "EI9999: hcclAccelerator[AICPU] not support");
  if (is_950_on_cann_9_0() && exported_mode().starts_with("AICPU"))
    return fail(HCCL_E_PARA, "EI0001: The environment variable HCCL_OP_EXPANSION_MODE is invalid.");
  return 0;
}

Expansion expansion_of(int configured) {
  if (configured == AICPU_TS) return AI_CPU;
  if (configured > AICPU_TS && configured <= CCU_SCHED) return ON_CORES;
  std::string mode = exported_mode();
  if (mode == "AIV" || (family() == A950 && mode.starts_with("CCU"))) return ON_CORES;
  if (is_950_on_cann_9_0() && mode != "AI_CPU") return ON_CORES;  // CCU_SCHED is its default
  if (family() == A2) return mode == "AI_CPU" ? AI_CPU : HOST;
  return mode == "AICPU_CacheDisable" ? AI_CPU_UNCACHED : AI_CPU;
}

double AiCpu::expand(double launched, const std::string& cache_key) {
  static const double full_us = number("EXPAND_US", 40), cached_us = number("EXPAND_CACHED_US", 8);
  static const size_t most_ahead = number("EXPAND_AHEAD", 64);
  double start = std::max(free_from, launched);
  for (; ends.size() >= most_ahead; ends.pop_front()) start = std::max(start, ends.front());
  bool hit = !cache_key.empty() && !cached.insert(cache_key).second;
  return free_from = start + (hit ? cached_us : full_us);
}
