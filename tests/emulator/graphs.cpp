// Graphs: while a capture lasts, the tasks of all streams are kept and not run.
#include <atomic>
#include <memory>
#include <vector>

#include "streams.h"

struct Graph {
  std::shared_ptr<std::vector<Task>> tasks = std::make_shared<std::vector<Task>>();
};

const int MOST_GRAPHS = 6;  // HCCL's limit in AI CPU mode
static std::atomic<Graph*> current;
static std::atomic<int> alive;

bool capturing() { return current; }
void capture(Task task) { current.load()->tasks->push_back(std::move(task)); }

API int aclmdlRICaptureBegin() {
  if (alive >= MOST_GRAPHS) return fail(NO_STREAM_RESOURCE, "EL0009: The stream resources are insufficient.");
  trace("CaptureBegin alive=%d", ++alive);
  current = new Graph;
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
  trace("Replay tasks=%zu", graph->tasks->size());
  spend_host_time();
  return submit(stream, [tasks = graph->tasks](double& clock) {
    for (const Task& task : *tasks) task(clock);
  });
}
API int aclmdlRIDestroy(Graph* graph) {
  trace("GraphDestroy alive=%d", --alive);
  delete graph;
  return 0;
}
API int aclmdlRIGetId(Graph* graph, u32* id) {
  *id = intptr_t(graph) >> 4;
  return 0;
}
SUCCEEDS(aclmdlRICaptureThreadExchangeMode)
