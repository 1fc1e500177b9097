// Graphs: while a capture lasts, the tasks of all streams are kept and not run.
#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "streams.h"

// A replay runs the steps in the order of capture, but each stream and event in it has a clock of its own.
struct Clocks {
  double start;
  std::map<void*, double> times;

  double& of(void* stream_or_event) { return times.try_emplace(stream_or_event, start).first->second; }
};
using Step = std::function<void(Clocks&)>;

struct Graph {
  std::shared_ptr<std::vector<Step>> steps = std::make_shared<std::vector<Step>>();
  size_t tasks = 0;
  u32 id = 0;
  u64 serial = 0;
};

const size_t MOST_AI_CPU_GRAPHS = 6, MOST_GRAPHS = 64;  // HCCL's limit, and a guess
static std::atomic<Graph*> current;
static std::set<u32> alive, on_ai_cpu;  // ids
static thread_local double replayed_from;

bool capturing() { return current; }
double replay_start() { return replayed_from; }
std::pair<u32, u64> captured_graph() { return {current.load()->id, current.load()->serial}; }
bool reserve_ai_cpu() {
  on_ai_cpu.insert(current.load()->id);
  return on_ai_cpu.size() <= MOST_AI_CPU_GRAPHS;
}
void capture(Stream* stream, Task task) {
  current.load()->tasks++;
  current.load()->steps->push_back([=](Clocks& clocks) { task(clocks.of(stream)); });
}
void capture_record(Stream* stream, void* event) {
  current.load()->steps->push_back([=](Clocks& clocks) { clocks.of(event) = clocks.of(stream) = after_record(clocks.of(stream)); });
}
void capture_wait(Stream* stream, void* event) {
  current.load()->steps->push_back([=](Clocks& clocks) { clocks.of(stream) = after_wait(clocks.of(stream), clocks.of(event), false); });
}

API int aclmdlRICaptureBegin() {
  if (alive.size() >= MOST_GRAPHS) return fail(NO_STREAM_RESOURCE, "EL0009: The stream resources are insufficient.");
  static u64 made;
  u32 id = 0;
  while (!alive.insert(id).second) id++;  // the lowest that is free
  trace("CaptureBegin alive=%zu", alive.size());
  current = new Graph{.id = id, .serial = ++made};
  return 0;
}
API int aclmdlRICaptureGetInfo(Stream*, int* active, Graph** graph) {
  if (graph) *graph = current;
  *active = capturing();
  return 0;
}
API int aclmdlRICaptureEnd(Stream*, Graph** graph) {
  trace("CaptureEnd");
  *graph = current.exchange(nullptr);
  return 0;
}
API int aclmdlRIExecuteAsync(Graph* graph, Stream* stream) {
  static const double fixed_cost = number("REPLAY_US", 5);
  trace("Replay tasks=%zu", graph->tasks);
  spend_host_time();
  return submit(stream, [steps = graph->steps](double& clock) {
    Clocks clocks{replayed_from = clock + fixed_cost};
    for (const Step& step : *steps) step(clocks);
    for (auto [_, time] : clocks.times) clock = std::max(clock, time);
  });
}
API int aclmdlRIDestroy(Graph* graph) {
  alive.erase(graph->id);
  on_ai_cpu.erase(graph->id);
  trace("GraphDestroy alive=%zu", alive.size());
  delete graph;
  return 0;
}
API int aclmdlRIGetId(Graph* graph, u32* id) {
  *id = graph->id;
  return 0;
}
SUCCEEDS(aclmdlRICaptureThreadExchangeMode)
