// The AI CPU, which turns each call into tasks. It works on a stream of HCCL's own, so nothing that holds the caller's holds it.
#pragma once
#include <deque>
#include <set>
#include <string>

#include "host.h"

enum Expansion { HOST, AI_CPU, AI_CPU_UNCACHED, ON_CORES };

// From the chip, HCCL_OP_EXPANSION_MODE, and the mode in the communicator's config.
Expansion expansion_of(int configured);
int check_expansion(int configured);  // an error if HCCL rejects that mode

class AiCpu {
 public:
  // When the tasks of the next call are ready. An empty key is one that the cache does not take.
  double expand(double launched, const std::string& cache_key);
  void call_ended(double time) { ends.push_back(time); }

 private:
  double free_from = 0;
  std::deque<double> ends;  // of the calls whose tasks may still fill its queue
  std::set<std::string> cached;
};
