// Streams and events. Tasks run on their stream's thread. Records and waits need none: whoever frees them passes them.
#include "streams.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

// One record of an event.
struct Mark {
  Stream* stream = nullptr;
  bool passed = false;
  double time = 0;
  std::condition_variable on_pass;
};

// Exactly one of the last three is set.
struct Entry {
  double queued;
  Task task;
  std::shared_ptr<Mark> records, awaits;
};

struct Stream {
  std::deque<Entry> queue;  // what the CPU has yet to do
  std::deque<double> ends;  // what it has done, but the device's clock may not have
  double clock = 0, last_task_end = 0;
  int tasks = 0, blocked_hosts = 0;
  bool used = false, has_thread = false;
  std::condition_variable on_task, on_room;
};

// Never destroyed, because the streams' threads outlive main().
static std::mutex& lock = *new std::mutex;
static std::vector<Stream*>& streams = *new std::vector<Stream*>;
static std::atomic<const std::string*> broken;  // the error, once there is one
using Held = std::unique_lock<std::mutex>;

void break_device(const std::string& error) { broken = new std::string(error); }
bool is_broken() { return broken; }

static int device_status() {
  return broken ? fail(TASK_TIMED_OUT, *broken) : 0;
}

static void retire(Stream* stream, double end) {
  stream->queue.pop_front();
  stream->ends.push_back(stream->clock = end);
  if (stream->queue.empty() || stream->blocked_hosts) stream->on_room.notify_all();
}

void spend_launch_time() {
  static const double cost = number("LAUNCH_US", 3);
  hold_host(cost);
}

double after_record(double clock) {
  static const double cost = number("EVENT_US", 0.04);
  return clock + cost;
}

double after_wait(double clock, double recorded, bool same_stream) {
  static const double handover = number("HANDOVER_US", 0.45);
  return std::max(after_record(clock), recorded + (same_stream ? 0 : handover));
}

// Passes the record or wait at the head of the queue, if it can.
static bool pass_head(Stream* stream) {
  if (stream->queue.empty()) return false;
  Entry& head = stream->queue.front();
  double time = std::max(stream->clock, head.queued);
  if (head.task) {
    stream->on_task.notify_one();
    return false;
  }
  if (head.awaits) {
    if (!head.awaits->passed) return false;
    time = after_wait(time, head.awaits->time, head.awaits->stream == stream);
  } else {
    head.records->passed = true;
    head.records->time = time = after_record(time);
    head.records->on_pass.notify_all();
  }
  retire(stream, time);
  return true;
}

static void advance() {
  for (bool moved = true; std::exchange(moved, false);)
    for (Stream* stream : streams)
      while (pass_head(stream)) moved = true;
}

static void serve(Stream* stream) {
  sched_param none{};
  sched_setscheduler(0, SCHED_BATCH, &none);  // waking the device must not push the host off its core
  Held held(lock);
  for (;;) {
    stream->on_task.wait(held, [&] { return !stream->queue.empty() && stream->queue.front().task; });
    Entry& head = stream->queue.front();
    double clock = std::max(stream->clock, head.queued);
    held.unlock();
    sleep_until(clock);  // no data moves before its task has started
    head.task(clock);
    held.lock();
    stream->tasks--;
    stream->last_task_end = clock;
    retire(stream, clock);
    advance();
  }
}

static void wait_for_room(Stream* stream, Held& held) {
  static const size_t depth = number("QUEUE_DEPTH", 1792);
  for (;;) {
    for (double time = now(); !stream->ends.empty() && stream->ends.front() <= time;) stream->ends.pop_front();
    if (stream->queue.size() + stream->ends.size() < depth) return;
    if (stream->ends.empty()) {
      stream->blocked_hosts++;
      stream->on_room.wait(held);
      stream->blocked_hosts--;
    } else {
      double next_end = stream->ends.front();
      held.unlock();
      sleep_until(next_end);
      held.lock();
    }
  }
}

static int enqueue(Stream* stream, Entry entry, Held& held) {
  if (!std::exchange(stream->used, true)) streams.push_back(stream);
  wait_for_room(stream, held);
  entry.queued = now();
  if (entry.task) stream->tasks++;
  stream->queue.push_back(std::move(entry));
  if (stream->queue.size() == 1) advance();
  return 0;
}

int submit(Stream* stream, Task task) {
  if (int error = device_status()) return error;
  if (capturing()) {
    capture(stream, std::move(task));
    return 0;
  }
  Held held(lock);
  if (!std::exchange(stream->has_thread, true)) std::thread(serve, stream).detach();
  return enqueue(stream, {.task = std::move(task)}, held);
}

bool has_unfinished_task(Stream* stream) {
  Held held(lock);
  return stream->tasks || stream->last_task_end > now();
}

API int aclrtCreateStream(Stream** stream) {
  *stream = new Stream;
  return 0;
}
API int aclrtCreateStreamWithConfig(Stream** stream) { return aclrtCreateStream(stream); }
API int aclrtStreamGetId(Stream* stream, int* id) {
  *id = intptr_t(stream) >> 4 & 0xffff;
  return 0;
}
API int aclrtStreamQuery(Stream* stream, int* pending) {
  Held held(lock);
  *pending = !stream->queue.empty() || stream->clock > now();
  return 0;
}
API int aclrtSynchronizeStream(Stream* stream) {
  if (capturing()) return fail(STREAM_CAPTURED, "EE9999: A stream cannot be synchronized while it is captured.");
  Held held(lock);
  stream->on_room.wait(held, [&] { return stream->queue.empty(); });
  double end = stream->clock;
  held.unlock();
  sleep_until(end);
  return device_status();
}
API int aclrtSynchronizeStreamWithTimeout(Stream* stream) { return aclrtSynchronizeStream(stream); }
API int aclrtSynchronizeDevice() {
  trace("SynchronizeDevice");
  Held held(lock);
  std::vector<Stream*> all = streams;
  held.unlock();
  for (Stream* stream : all)
    if (int error = aclrtSynchronizeStream(stream)) return error;
  return 0;
}
API int aclrtSynchronizeDeviceWithTimeout() { return aclrtSynchronizeDevice(); }

SUCCEEDS(aclrtDestroyStream)
SUCCEEDS(aclrtDestroyStreamForce)
SUCCEEDS(aclrtSetStreamFailureMode)
SUCCEEDS(aclrtSetStreamOverflowSwitch)
SUCCEEDS(aclrtSetStreamAttribute)

// ---- Events

struct Event {
  bool timed;
  bool holds_until_recorded;  // events of the older kind do, and hccl_test's -t relies on it
  std::shared_ptr<Mark> latest, awaited;
};

const u32 ACL_EVENT_TIME_LINE = 8;

API int aclrtCreateEventWithFlag(Event** event, u32 flags) {
  *event = new Event{.timed = bool(flags & ACL_EVENT_TIME_LINE), .holds_until_recorded = true};
  return 0;
}
API int aclrtCreateEvent(Event** event) { return aclrtCreateEventWithFlag(event, ACL_EVENT_TIME_LINE); }
API int aclrtCreateEventExWithFlag(Event** event, u32 flags) {
  *event = new Event{.timed = bool(flags & ACL_EVENT_TIME_LINE), .holds_until_recorded = false};
  return 0;
}
API int aclrtDestroyEvent(Event* event) {
  delete event;
  return 0;
}
API int aclrtResetEvent(Event* event) {
  Held held(lock);
  event->latest = nullptr;
  return 0;
}
API int aclrtRecordEvent(Event* event, Stream* stream) {
  spend_launch_time();
  if (capturing()) {
    capture_record(stream, event);
    return 0;
  }
  Held held(lock);
  std::shared_ptr<Mark> mark = std::exchange(event->awaited, nullptr);
  if (!mark) mark = event->latest = std::make_shared<Mark>();
  mark->stream = stream;
  return enqueue(stream, {.records = mark}, held);
}
API int aclrtStreamWaitEvent(Stream* stream, Event* event) {
  spend_launch_time();
  if (capturing()) {
    capture_wait(stream, event);
    return 0;
  }
  Held held(lock);
  if (event->latest) return enqueue(stream, {.awaits = event->latest}, held);
  if (!event->holds_until_recorded) return 0;
  if (!event->awaited) event->awaited = std::make_shared<Mark>();
  return enqueue(stream, {.awaits = event->awaited}, held);
}
API int aclrtSynchronizeEvent(Event* event) {
  Held held(lock);
  if (std::shared_ptr<Mark> mark = event->latest) {
    mark->on_pass.wait(held, [&] { return mark->passed; });
    held.unlock();
    sleep_until(mark->time);
  }
  return device_status();
}

// The CPU may lag behind the device's clock, and "not yet" would then flatter a program that races the device.
// So a query of a timing event lets the CPU catch up. The wait is limited, since a peer may really be missing.
static void catch_up(Mark& mark, double asked, Held& held) {
  const double PATIENCE_US = 100e3;
  while (!mark.passed && mark.stream->clock <= asked && now() < asked + PATIENCE_US)
    mark.on_pass.wait_for(held, std::chrono::microseconds(200));
}

API int aclrtQueryEventStatus(Event* event, int* complete) {
  Held held(lock);
  double asked = now();
  std::shared_ptr<Mark> mark = event->latest;
  if (mark && event->timed) catch_up(*mark, asked, held);
  *complete = !mark || (mark->passed && mark->time <= asked);
  return 0;
}
API int aclrtQueryEventWaitStatus(Event*, int* pending) {
  *pending = 0;
  return 0;
}
API int aclrtEventElapsedTime(float* ms, Event* start, Event* end) {
  static const double error = planted_error("events");
  trace("ElapsedTime");
  Held held(lock);
  for (Event* event : {start, end})
    if (!event->latest || !event->latest->passed || event->latest->time > now())
      return fail(EVENT_TIMESTAMP_INVALID, "EE9999: The event has no timestamp yet.");
  double us = end->latest->time - start->latest->time;
  if (us < 0 && family() == A950) us += 0x1p64 / 1e3;  // its runtime subtracts unsigned nanoseconds
  *ms = error * us / 1e3;
  return 0;
}
