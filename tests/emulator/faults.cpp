#include "faults.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <mutex>
#include <utility>

#include "mesh.h"
#include "plog.h"
#include "streams.h"

const double SECOND = 1e6;

// ---- Where a rank is

// The setting is a list of [HOST:]DEVICE.
static bool planted(const char* name, const Place& place) {
  std::string list = text(",%s,", setting(name));
  return list.find(text(",%d,", place.device)) != list.npos || list.find(text(",%s:%d,", place.host, place.device)) != list.npos;
}

Place own_place() {
  Place own{.server = int(number("SERVER", 0)), .super_pod = int(number("SUPER_POD", 0)), .device = physical_device()};
  gethostname(own.host, sizeof own.host - 1);
  const char* digits = own.host + strlen(own.host);
  while (digits > own.host && isdigit(digits[-1])) digits--;
  snprintf(own.host_address, sizeof own.host_address, "%s", getenv("HCCL_IF_IP") ?: "127.0.0.1");
  snprintf(own.device_address, sizeof own.device_address, "198.18.%d.%d", uint8_t(atol(digits)), uint8_t(own.device + 1));
  own.port_down = planted("PORT_DOWN", own);
  own.tls = planted("TLS_ON", own);
  own.port_taken = planted("PORT_TAKEN", own) && !getenv("HCCL_NPU_SOCKET_PORT_RANGE");
  own.unreachable = planted("UNREACHABLE", own);
  own.loses_link = planted("LINK_LOST", own);
  own.slow_host_link = planted("SLOW_HOST_LINK", own);
  return own;
}

bool Place::same_server(const Place& other) const { return !strcmp(host, other.host) && server == other.server; }

static bool roce_joins(const Comm* comm, const Place& one, const Place& other) {
  return comm->over_roce && (family() == A2 ? !one.same_server(other) : one.super_pod != other.super_pod);
}

// ---- Time-outs

static double variable(const char* name, double otherwise) { return getenv(name) ? atof(getenv(name)) : otherwise; }

double connect_timeout() { return (variable("HCCL_CONNECT_TIMEOUT", 120) + 20) * SECOND; }

double exec_timeout() {
  double seconds = variable("HCCL_EXEC_TIMEOUT", 1836);
  if (!strcmp(getenv("HCCL_OP_EXPANSION_MODE") ?: "", "AIV")) return (seconds && seconds < 1091 ? seconds : 1091) * SECOND;
  return seconds ? seconds * SECOND : INFINITY;
}

static void wait_in_vain(double us) { sleep_until(now() + us / number("HASTE", 1)); }

// ---- Building a communicator

static int port_is_taken(bool on_host, const char* address, int port) {
  log_error("hccl_socket.cc:110", text("[InitGroupStage][RanktableDetect] socket type[%d], listen on ip[%s] and specific port[%d] fail.",
                                       on_host ? 2 : 0, address, port));
  std::string message = text("Failed to enable listening for the %s network adapter socket. Reason: The IP address %s and port %d have already been bound.",
                             on_host ? "host" : "NPU", address, port);
  return fail(HCCL_E_UNAVAIL, error_text(on_host ? "EI0019" : "EI0020", "Communication_Error_Bind_IP_Port", message, "Choose another port."));
}

int check_host_port() {
  Place own = own_place();
  if (!planted("HOST_PORT_TAKEN", own) || getenv("HCCL_HOST_SOCKET_PORT_RANGE")) return 0;
  return port_is_taken(true, own.host_address, int(variable("HCCL_IF_BASE_PORT", 60000)) + own.device);
}

// The flags follow HCCL's source, in which an A3 takes HOST too.
static void log_mode() {
  const char* asked = getenv("HCCL_OP_EXPANSION_MODE");
  std::string mode = asked ?: "";
  if (family() == A950)
    return log_event("env_config.cc:1", text("[HCCL_ENV] HCCL_OP_EXPANSION_MODE set by %s to [HcclAccelerator::%s]", asked ? "environment" : "default",
                                             !asked || mode.starts_with("AI_") || mode.starts_with("AICPU") ? "AICPU_TS" : asked));
  bool unfold = mode == "AI_CPU" || mode == "AICPU_CacheDisable" || (family() == A3 && mode != "HOST");
  bool cache = unfold && mode != "AICPU_CacheDisable";
  log_event("externalinput.cc:1569",
            asked ? text("[HCCL_ENV] environmental variable HCCL_OP_EXPANSION_MODE is [%s], aicpuUnfold[%d], aivMode[%d], enableFfts[%d], aicpuCacheEnable[%d]",
                         asked, unfold, mode == "AIV", mode != "HOST_TS", cache)
                  : text("[HCCL_ENV] HCCL_OP_EXPANSION_MODE is not set, aicpuUnfold is [%d], aivMode is [0], aicpuCacheEnable is [%d]", unfold, cache));
}

int check_settings() {
  double connect = variable("HCCL_CONNECT_TIMEOUT", 120);
  if (connect < 120 || connect > 7200) {
    log_error("externalinput.cc:169", text("[InitGroupStage][EnvConfig]HCCL_CONNECT_TIMEOUT[%g] is invalid. except: [120, 7200]", connect));
    std::string message = text("Value %g for environment variable HCCL_CONNECT_TIMEOUT is invalid. Expected value: range[120, 7200].", connect);
    return fail(HCCL_E_PARA, error_text("EI0001", "Config_Error_Invalid_Environment_Variable", message, "Correct the variable."));
  }
  static std::once_flag logged;
  std::call_once(logged, [] {
    for (auto [name, usual] : {std::pair{"HCCL_CONNECT_TIMEOUT", 120}, {"HCCL_EXEC_TIMEOUT", 1836}})
      log_event("externalinput.cc:598", text("[HCCL_ENV] %s set by %s to [%g]s", name, getenv(name) ? "environment" : "default", variable(name, usual)));
    log_mode();
  });
  return 0;
}

void log_arrival(const Comm* comm, const char* id) {
  Place own = own_place();
  log_event("topoinfo_detect.cc:506",
            text("[HCCL_TRACE][Flat]SetupAgent rankNum[%u], rank[%u], rootInfo identifier[%.16s], server[%s%%eth0], serverPort[60000]deviceType[2], "
                 "logicDevId[%d], phydevId[%d], deviceIp[%s]", comm->size, comm->rank, id, own.host_address, comm->device, own.device, own.device_address));
}

int ranks_never_arrived(const Comm* comm) {
  std::string absent;
  for (u32 peer = 1; peer < comm->size; peer++)
    if (comm->sockets[peer] < 0) absent += text("%u,", peer);
  if (!comm->rank)
    log_error("topoinfo_exchange_base.cc:145", text("[InitGroupStage][RanktableDetect] TopoDetect ERROR occur !!! fault_type[1], "
                                                    "fault_info[\"Failed to connect agent[%s]\"]", absent.c_str()));
  const char* message = "Failed to collect cluster information of the communicator based on rootInfo detection. Reason: timeout.";
  return fail(HCCL_E_TIMEOUT, error_text("EI0015", "Communication_Error_Ranktable_Detect", message, "Check the hosts' network."));
}

static std::string ranks_with_tls(const Comm* comm, bool on) {
  std::string list;
  for (u32 rank = 0; rank < comm->size; rank++)
    if (comm->places[rank].tls == on) list += text("[%s/%u];", comm->places[rank].host_address, rank);
  return list;
}

static void log_layout(const Comm* comm) {
  std::set<std::pair<std::string, int>> servers;
  std::set<int> pods;
  for (const Place& place : comm->places) {
    servers.insert({place.host, place.server});
    if (family() == A3) pods.insert(place.super_pod);
  }
  const Place& own = comm->places[comm->rank];
  log_event("hccl_communicator_attrs.cc:327", text("[Communicator Key Info]identifier[%s] rankSize[%u] serverNum[%zu] moduleNum[%zu] superPodNum[%zu]",
                                                   comm->name.c_str(), comm->size, servers.size(), servers.size(), pods.size()));
  log_event("hccl_communicator_attrs.cc:330", text("[LocalRank Key Info]userRank[%u] hostIp[%s] devicePhyId[%d] server[%s] deviceIp[%s] superPodId[%d]",
                                                   comm->rank, own.host_address, own.device, own.host_address, own.device_address, own.super_pod));
}

int check_devices(const Comm* comm) {
  const Place& own = comm->places[comm->rank];
  if (std::string on = ranks_with_tls(comm, true), off = ranks_with_tls(comm, false); !on.empty() && !off.empty()) {
    std::string lists = "\"All ranks are consistent. Current status : rankList for enabled tls:" + on + " rankList for disabled tls:" + off +
                        " rankList for query failure tls:\"";
    log_error("topoinfo_exchange_agent.cc:831", "[InitGroupStage][RanktableCheck] Value Disable for config \"tls\" is invalid. Expected Value:" + lists);
    return fail(HCCL_E_PARA, error_text("EI0016", "Config_Error", "Value Disable for config \"tls\" is invalid. Expected value: " + lists, "N/A"));
  }
  log_layout(comm);
  if (own.port_taken && comm->size > 1) return port_is_taken(false, own.device_address, 16666);
  if (!(own.port_down && comm->over_roce)) return 0;
  log_error("adapter_hccp.cc:1", "[InitGroupStage][Resources]rdma init failed because RoCE link status is down");
  std::string message = text("Device %d transport init error. Reason: The network port is down.", own.device);
  return fail(HCCL_E_NETWORK, error_text("EI0009", "Communication_Error_Initialize_Transport", message, "Check the port with hccn_tool."));
}

// ---- Links

int connect_devices(const Comm* comm) {
  const Place& own = comm->places[comm->rank];
  std::vector<u32> silent;
  for (u32 rank = 0; rank < comm->size; rank++) {
    const Place& peer = comm->places[rank];
    bool cut = roce_joins(comm, own, peer) && (peer.port_down || peer.unreachable || own.unreachable);
    if (rank != comm->rank && (cut || peer.port_taken)) silent.push_back(rank);
  }
  if (silent.empty()) return 0;
  wait_in_vain(connect_timeout());
  auto log = [](const std::string& line) { log_error("hccl_socket_manager.cc:583", line); };
  log(text("[Wait][LinkEstablish]wait socket establish timeout, role[1] rank[%u] timeout[120 s]", comm->rank));
  log("   _________________________LINK_ERROR_INFO___________________________");
  log("   |  dest_ip(user_rank)  |   dest_port   |  src_ip(user_rank)   |   src_port   |   MyRole   |   Status   |    TlsStatus   |");
  for (u32 rank : silent)
    log(text("   |  %s(%u)   |  16666  |   %s(%u)   |  0  |  client  | time out |   %s  | LinkInfo", comm->places[rank].device_address, rank,
             own.device_address, comm->rank, own.tls ? "ENABLE" : "DISABLE"));
  // As long as a real one, whose first line has about 500 characters.
  std::string message = "Getting socket times out. Reason: " + std::string(400, '.') + " The addresses or the TLS switches may not agree.";
  return fail(HCCL_E_TIMEOUT, error_text("EI0006", "Communication_Error_Get_Socket", message, "Check the links between the nodes."));
}

void lose_link(Comm* comm, u64 bytes) {
  if (!comm->over_roce || bytes < 1024) return;
  const Place& own = comm->places[comm->rank];
  auto peer = std::ranges::find_if(comm->places, [&](const Place& each) { return roce_joins(comm, own, each) && (own.loses_link || each.loses_link); });
  if (peer == comm->places.end()) return;
  wait_in_vain(8 * 4.3 * SECOND);  // the packet, and its seven resends
  log_error("heartbeat.cc:1229", text("[TaskExecStage][HeartbeatAbnormal][ROCE CQE ERROR]cqe error status[12], localInfo{server[%s],deviceId[%d],"
                                      "deviceIp[%s]}, remoteIP{server[%s],deviceId[%d],deviceIp[%s]}", own.host_address, own.device,
                                      own.device_address, peer->host_address, peer->device, peer->device_address));
  std::string message = text("An error CQE occurred during operator execution. Local information: server %s, device ID %d, device IP %s. "
                             "Peer information: server %s, device ID %d, device IP %s.", own.host_address, own.device, own.device_address,
                             peer->host_address, peer->device, peer->device_address);
  comm->late_error = new std::string(error_text("EI0013", "Execution_Error_ROCE_CQE", message, "Check the network between the two ends."));
  for (;;) pause();
}

// ---- Waiting in a call

void log_heartbeat(const Comm* comm, u32 peer, const char* status) {
  const Place &own = comm->places[comm->rank], &other = comm->places[peer];
  log_event("heartbeat.cc:951", text("[TaskExecStage][HeartbeatAbnormal]local rank [%s/%d]: crimer rank [%s/%d] status[%s] by informer rank [%s/%d]",
                                     own.host_address, own.device, other.host_address, other.device, status, own.host_address, own.device));
}

void peer_is_stuck(const Comm* comm, u32 peer) {
  log_error("task_exception_handler.cc:771", text("[TaskExecStage][Timeout][Host]Task run failed, groupRank information is group:[%s], rankSize[%u], rankId[%u].",
                                                  comm->name.c_str(), comm->size, comm->rank));
  std::string message = text("A timeout occurs when the Notify register waits for execution. Waiting peer rank: %u.", peer);
  break_device(error_text("EI0002", "Communication_Error_Timeout", message, "Look for the rank that failed first."));
}

void peer_is_lost(const Comm* comm, u32 peer) {
  const double HEARTBEAT_LOST = 30 * SECOND;
  wait_in_vain(std::min(HEARTBEAT_LOST, exec_timeout()));
  if (exec_timeout() > HEARTBEAT_LOST) {
    log_heartbeat(comm, peer, "LOST");
    wait_in_vain(exec_timeout() - HEARTBEAT_LOST);
  }
  peer_is_stuck(comm, peer);
}
