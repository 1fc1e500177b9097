#include "mesh.h"

#include <poll.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <cstring>
#include <map>

#include "memory.h"
#include "streams.h"

// ---- Communicators

static std::map<std::string, Comm*> by_name;
Comm* comm_named(const char* name) { return by_name.at(name); }

static Comm* holds_fused_context;

int use_fused_context(Comm* comm, const char* algorithm) {
  if (family() != A2) return 0;
  if (!holds_fused_context) (holds_fused_context = comm)->fused_algorithm = algorithm;
  if (holds_fused_context != comm) return fail(HCCL_E_PARA, "E39999: AI CPU error. The comm domain is not valid.");
  if (comm->fused_algorithm != algorithm) return fail(HCCL_E_INTERNAL, "EZ9999: The context was built for another algorithm.");
  return 0;
}

// An abstract name leaves no file behind, but only a file is seen from another network namespace.
static sockaddr_un address_of(const char* id, u32 rank) {
  sockaddr_un address{AF_UNIX};
  char* name = address.sun_path + (*setting("SOCKETS") ? 0 : 1);
  snprintf(name, sizeof address.sun_path - 1, "%scann-emulator-%.16s-%u", setting("SOCKETS"), id, rank);
  return address;
}

// Returns false if the time, on the clock of now(), came first.
static bool wait_for(std::vector<pollfd> sockets, double until) {
  while (now() < until)
    if (poll(sockets.data(), sockets.size(), std::min((until - now()) / 1e3 + 1, 1e6)) > 0) return true;
  return false;
}

// Each rank calls those before it, and is called by those after it.
static bool connect_all(Comm* comm, const char* id) {
  int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_un own = address_of(id, comm->rank);
  const double until = now() + connect_timeout();
  if (bind(listener, (sockaddr*)&own, sizeof own) || listen(listener, 128)) return false;
  for (u32 peer = 0; peer < comm->rank; peer++) {
    sockaddr_un address = address_of(id, peer);
    int link = comm->sockets[peer] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (; connect(link, (sockaddr*)&address, sizeof address); usleep(2000))
      if (now() > until) return false;
    send(link, &comm->rank, sizeof comm->rank, 0);
  }
  for (u32 left = comm->size - comm->rank - 1, peer; left; left--) {
    if (!wait_for({{listener, POLLIN, 0}}, until)) return false;
    int link = TEMP_FAILURE_RETRY(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC));
    if (recv(link, &peer, sizeof peer, MSG_WAITALL) != sizeof peer) return false;
    comm->sockets[peer] = link;
  }
  close(listener);
  const int ROOM = 1 << 20;  // fewer turns between two processes that share a core
  for (int link : comm->sockets) setsockopt(link, SOL_SOCKET, SO_SNDBUF, &ROOM, sizeof ROOM);
  return true;
}

static void exchange(Comm* comm, const Pieces& sends, const Pieces& receives);

// Learns which links join the ranks. False if HCCL cannot join them.
static bool survey(Comm* comm) {
  const int mesh = number("MESH", 8);
  Place own = own_place();
  std::vector<Place>& places = comm->places = std::vector(comm->size, own);
  Pieces sends, receives;
  for (u32 peer = 0; peer < comm->size; peer++) {
    sends.push_back({peer, (char*)&own, sizeof own});
    receives.push_back({peer, (char*)&places[peer], sizeof own});
  }
  exchange(comm, sends, receives);
  std::map<int, std::set<int>> positions;  // by mesh
  for (const Place& place : places) {
    comm->one_server &= place.same_server(own);
    comm->over_roce |= place.super_pod != own.super_pod;
    positions[place.device / mesh].insert(place.device % mesh);
  }
  comm->one_mesh = comm->one_server && positions.size() == 1;
  if (family() != A2) return true;
  bool roce_inside = !strcmp(getenv("HCCL_INTRA_ROCE_ENABLE") ?: "", "1");
  comm->over_roce = !comm->one_server || (!comm->one_mesh && roce_inside);
  // PCIe joins only the cards that have the same position in two meshes.
  return comm->over_roce || std::ranges::all_of(positions, [&](auto& each) { return each.second == positions.begin()->second; });
}

API int HcclGetRootInfo(char* id) {
  const int ROOT_INFO_BYTES = 4108;
  if (int error = check_host_port()) return error;
  u64 random;
  if (getrandom(&random, sizeof random, 0) < 0) return HCCL_E_SYSCALL;
  memset(id, 0, ROOT_INFO_BYTES);
  sprintf(id, "%016lx", random);
  return 0;
}

// The start of HcclCommConfig.
struct Config {
  char header[24];
  int buffer_mb, deterministic;
  char name[128], udi[128];
  int expansion_mode;
};

API int HcclCommInitRootInfoConfig(u32 size, const char* id, u32 rank, const Config* config, Comm** made) {
  trace("HcclCommInit ranks=%u rank=%u device=%d buffer=%d mode=%d table=%d ip=%s", size, rank, current_device(),
        config ? config->buffer_mb : -1, config ? config->expansion_mode : -1, bool(getenv("RANK_TABLE_FILE")),
        getenv("HCCL_IF_IP") ?: "");
  // A device that its last process has only just left. The first process to ask removes the file.
  if (*setting("BUSY_ONCE") && !unlink((setting("BUSY_ONCE") + std::to_string(current_device())).c_str()))
    return fail(HCCL_E_INTERNAL, "EJ0001: Failed to initialize the HCCP process. Maybe the last training process is running.");
  if (int error = check_settings() ?: check_expansion(config ? config->expansion_mode : 0)) return error;
  Comm* comm = new Comm{size, rank, current_device(), std::vector<int>(size, -1), config && *config->name ? config->name : id};
  hold_host(number("INIT_US", 0));
  log_arrival(comm, id);
  if (!connect_all(comm, id)) return ranks_never_arrived(comm);
  if (!survey(comm)) return fail(HCCL_E_PARA, "EI0010: P2P communication failed. The cards of the two meshes are not in pairs.");
  if (int error = check_devices(comm)) return error;
  u64 megabytes = config && config->buffer_mb > 0 ? config->buffer_mb : atoi(getenv("HCCL_BUFFSIZE") ?: "200");
  comm->buffer_bytes = size > 1 ? 2 * megabytes << 20 : 0;
  comm->expansion = expansion_of(config ? config->expansion_mode : 0);
  *made = by_name[comm->name] = comm;
  return 0;
}
API int HcclCommInitRootInfo(u32 size, const char* id, u32 rank, Comm** made) {
  return HcclCommInitRootInfoConfig(size, id, rank, nullptr, made);
}
API int HcclCommDestroy(Comm* comm) {
  trace("HcclCommDestroy ranks=%u", comm->size);
  if (number("CRASH_AT_DESTROY", 0)) raise(SIGSEGV);
  for (int link : comm->sockets) close(link);
  if (holds_fused_context == comm) holds_fused_context = nullptr;
  if (!comm->linked.empty()) give_back_memory(comm->buffer_bytes);
  return 0;
}
API int HcclGetCommAsyncError(Comm* comm, int* error) {
  *error = comm->late_error ? fail(HCCL_E_REMOTE, *comm->late_error) : 0;
  return 0;
}
API int HcclGetCommName(Comm* comm, char* name) {
  strcpy(name, comm->name.c_str());
  return 0;
}
API u32 HcclGetCommConfigCapability() { return 11; }
SUCCEEDS(HcclSetConfig)

// ---- Moving data

// What has yet to pass over one socket in one direction, in order.
struct Flow {
  int socket;
  short direction;
  std::vector<iovec> parts;

  // Returns false if the peer is lost.
  bool move_some() {
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = std::min<size_t>(parts.size(), IOV_MAX)};
    ssize_t moved = direction == POLLOUT ? sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) : recvmsg(socket, &message, MSG_DONTWAIT);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return true;
    if (moved <= 0) return false;
    auto part = parts.begin();
    for (; part != parts.end() && size_t(moved) >= part->iov_len; part++) moved -= part->iov_len;
    if (moved) *part = {(char*)part->iov_base + moved, part->iov_len - moved};
    parts.erase(parts.begin(), part);
    return true;
  }
};

static void exchange(Comm* comm, const Pieces& sends, const Pieces& receives) {
  std::vector<Flow> flows;
  for (short direction : {POLLOUT, POLLIN})
    for (int socket : comm->sockets) flows.push_back({socket, direction});
  for (auto [pieces, first] : {std::pair{&sends, 0u}, {&receives, comm->size}})
    for (const Piece& piece : *pieces)
      if (piece.bytes) flows[first + piece.peer].parts.push_back({piece.data, piece.bytes});

  std::vector<iovec>&own_out = flows[comm->rank].parts, &own_in = flows[comm->size + comm->rank].parts;
  for (size_t i = 0; i < std::min(own_out.size(), own_in.size()); i++)
    if (own_in[i].iov_base != own_out[i].iov_base) memmove(own_in[i].iov_base, own_out[i].iov_base, own_in[i].iov_len);
  own_out.clear();
  own_in.clear();

  static const double timeout = exec_timeout();
  for (std::vector<pollfd> waiting; !is_broken(); waiting.clear()) {
    u32 awaited = 0;
    for (u32 index = 0; index < flows.size(); index++) {
      Flow& flow = flows[index];
      if (!flow.parts.empty() && !flow.move_some()) return peer_is_lost(comm, index % comm->size);
      if (flow.parts.empty()) continue;
      waiting.push_back({flow.socket, flow.direction, 0});
      awaited = index % comm->size;
    }
    if (waiting.empty()) return;
    if (wait_for(waiting, now() + timeout * 2 / 3)) continue;
    log_heartbeat(comm, awaited, "STUCK");
    if (!wait_for(waiting, now() + timeout / 3)) return peer_is_stuck(comm, awaited);
  }
}

// ---- The model

struct Speed {
  double latency_us, gb_s;
};

// SPEED_WHEN is a list of NAME=VALUE:latency factor:bandwidth factor. Every rule whose variable has that value applies.
static Speed read_speed() {
  Speed speed{number("LATENCY_US", 10), number("GB_S", 20)};
  std::string rules = setting("SPEED_WHEN");
  char* rest = rules.data();
  while (char* rule = strtok_r(rest, ";", &rest)) {
    char name[128], value[128];
    double latency_factor, bandwidth_factor;
    if (sscanf(rule, "%127[^=]=%127[^:]:%lf:%lf", name, value, &latency_factor, &bandwidth_factor) != 4) {
      fprintf(stderr, "CANN_EMU_SPEED_WHEN: '%s' is not NAME=VALUE:latency_factor:bandwidth_factor\n", rule);
      abort();
    }
    if (getenv(name) && !strcmp(getenv(name), value)) speed = {speed.latency_us * latency_factor, speed.gb_s * bandwidth_factor};
  }
  return speed;
}

double duration(Comm* comm, u64 bytes) {
  static const Speed speed = read_speed();
  static const int slow_device = number("SLOW_DEVICE", -1);
  double time = speed.latency_us + bytes / speed.gb_s / 1e3;
  return comm->device == slow_device ? 3 * time : time;
}

// The ranks leave a barrier of one element in another order than other calls, so the two skews do not cancel.
static double head_start(Comm* comm, u64 bytes, double duration) {
  static const double near = number("SKEW_US", 0.6), far = number("ROCE_SKEW_US", 10);
  u32 place = (comm->rank + (bytes > 4)) % comm->size;
  return place ? std::min(comm->over_roce ? far : near, duration / 2) * place / (comm->size - 1) : 0;
}

static bool all_zero(const Pieces& pieces) {
  return std::ranges::all_of(pieces, [](const Piece& piece) { return only_zeros(piece.data, piece.bytes); });
}

// Timed calls move zeros. Sending a large piece costs the CPU far more than saying that it holds nothing else.
static void exchange_large(Comm* comm, const Pieces& sends, const Pieces& receives, const std::vector<bool>& zeros_from) {
  Pieces in;
  for (const Piece& piece : receives)
    if (!zeros_from[piece.peer]) in.push_back(piece);
    else if (!only_zeros(piece.data, piece.bytes)) memset(piece.data, 0, piece.bytes);
  exchange(comm, zeros_from[comm->rank] ? Pieces() : sends, in);
}

// What a rank tells each peer at the start of a call.
struct Header {
  double start, duration;
  bool zeros;  // in all its large pieces
};

void transfer(Comm* comm, const Pieces& sends, const Pieces& receives, u64 whole_bytes, double& clock) {
  const u64 LARGE = 8 << 10;
  std::vector<bool> named(comm->size), zeros_from(comm->size);
  Pieces small[2], large[2];  // out, in
  for (int in : {0, 1})
    for (const Piece& piece : in ? receives : sends) {
      named[piece.peer] = true;
      if (piece.bytes) (piece.bytes < LARGE ? small : large)[in].push_back(piece);
    }
  Header own{clock, duration(comm, whole_bytes), all_zero(large[0])};
  std::vector<Header> headers(comm->size, own);
  for (u32 peer = 0; peer < comm->size; peer++)
    if (named[peer]) {
      small[0].insert(small[0].begin(), {peer, (char*)&own, sizeof own});
      small[1].insert(small[1].begin(), {peer, (char*)&headers[peer], sizeof own});
    }
  exchange(comm, small[0], small[1]);
  for (u32 peer = 0; peer < comm->size; peer++) {
    own = {std::max(own.start, headers[peer].start), std::max(own.duration, headers[peer].duration)};
    zeros_from[peer] = headers[peer].zeros;
  }
  clock = own.start + own.duration - head_start(comm, whole_bytes, own.duration);
  if (!large[0].empty() || !large[1].empty()) exchange_large(comm, large[0], large[1], zeros_from);
}

void reduce(Comm* comm, const Pieces& sends, char* to, Type type, Op op, u64 whole_bytes, double& clock) {
  static thread_local std::vector<char> scratch;
  const Piece& own = sends[comm->rank];
  if (scratch.size() < (comm->size - 1) * own.bytes) scratch.resize((comm->size - 1) * own.bytes);
  Pieces receives;
  std::vector<const char*> parts;
  for (u32 peer = 0, slot = 0; peer < comm->size; peer++) {
    receives.push_back({peer, peer == comm->rank ? own.data : scratch.data() + slot++ * own.bytes, own.bytes});
    parts.push_back(receives.back().data);
  }
  transfer(comm, sends, receives, whole_bytes, clock);
  if (all_zero(receives)) memset(to, 0, own.bytes);
  else combine(parts, to, own.bytes / width(type), type, op);
}

// With a large buffer, each rank reduces only a share of it and hands that round. The modelled time is the same.
void all_reduce(Comm* comm, char* from, char* to, u64 count, Type type, Op op, double& clock) {
  u64 bytes = count * width(type);
  bool in_shares = comm->size > 2 && bytes > 64 << 10;
  Pieces inputs, outputs, own_output;
  for (u32 peer = 0; peer < comm->size; peer++) {
    u64 start = in_shares ? count * peer / comm->size * width(type) : 0;
    u64 end = in_shares ? count * (peer + 1) / comm->size * width(type) : bytes;
    inputs.push_back({peer, from + start, end - start});
    outputs.push_back({peer, to + start, end - start});
  }
  const Piece& own = outputs[comm->rank];
  reduce(comm, inputs, own.data, type, op, bytes, clock);
  if (!in_shares) return;
  for (u32 peer = 0; peer < comm->size; peer++) own_output.push_back({peer, own.data, own.bytes});
  double untimed = clock;
  transfer(comm, own_output, outputs, 0, untimed);
}
