// Streams. Each keeps a clock of its own, on which work takes its modelled time, however long the CPU needs for it.
#pragma once
#include <functional>

#include "host.h"

// Does its work, and moves the stream's clock from its start to its end.
using Task = std::function<void(double& clock)>;
struct Stream;

// Queues a task, or adds it to the graph that is being captured. Blocks while the stream's queue is full.
int submit(Stream* stream, Task task);
bool has_unfinished_task(Stream* stream);

// From now on every synchronisation and launch fails, as after a fault on a device.
void break_device(const std::string& error = "EI0002: The wait execution of the Notify register times out.");
bool is_broken();

// What an operator, a record or a wait costs the thread that launches it.
void spend_launch_time();

// When a stream that is free at `clock` has passed a record, or a wait for what another stream recorded at `recorded`.
double after_record(double clock);
double after_wait(double clock, double recorded, bool same_stream);

API int aclrtSynchronizeStream(Stream* stream);

bool capturing();
std::pair<u32, u64> captured_graph();  // its id, and a number that no other graph has had
bool reserve_ai_cpu();  // for the graph being captured; false if too many graphs have calls on the AI CPU
double replay_start();  // inside a task of a graph
void capture(Stream* stream, Task task);
void capture_record(Stream* stream, void* event);
void capture_wait(Stream* stream, void* event);

// A kernel that writes this much of the device's own memory.
inline double local_us(u64 bytes) { return 2 + bytes / 1e6; }
