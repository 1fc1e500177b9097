// HCCL's time-outs and ports, the faults that can be planted in them, and what HCCL logs about both.
#pragma once
#include <vector>

#include "host.h"

struct Comm;

// What a rank tells the others when a communicator is built.
struct Place {
  char host[64], host_address[48], device_address[16];
  int server, super_pod, device;
  bool port_down, tls, port_taken, unreachable, loses_link, slow_host_link;

  bool same_server(const Place& other) const;
};
Place own_place();

// These two are in microseconds. A call's is infinite if the user has turned it off.
double connect_timeout();
double exec_timeout();

// Each returns 0 or HCCL's error. They come in this order.
int check_host_port();
int check_settings();
void log_arrival(const Comm* comm, const char* id);
int ranks_never_arrived(const Comm* comm);
int check_devices(const Comm* comm);
int connect_devices(const Comm* comm);

// Never returns if a link is planted to fail in this call. Only HcclGetCommAsyncError then tells.
void lose_link(Comm* comm, u64 bytes);

// The ends of a wait for a peer, which break the device. The first waits out the time-out itself.
void peer_is_lost(const Comm* comm, u32 peer);
void peer_is_stuck(const Comm* comm, u32 peer);
void log_heartbeat(const Comm* comm, u32 peer, const char* status);
