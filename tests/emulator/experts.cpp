// The dispatch and combine of expert tokens. Each takes as long as a collective of the rows that the rank sends out or gets back.
#include <algorithm>
#include <cmath>
#include <map>

#include "fused.h"

// A copy of a token, on its way to or from an expert.
struct Route {
  i64 rank, choice, expert;
};

// Where a rank's received rows came from, by expert, and then by sender and token.
static std::vector<Route> arrivals(Comm* comm, const std::vector<int>& all_ids, i64 experts) {
  std::vector<Route> routes;
  i64 choices = all_ids.size() / comm->size;
  for (size_t i = 0; i < all_ids.size(); i++)
    if (all_ids[i] / (experts / comm->size) == comm->rank) routes.push_back({i64(i) / choices, i64(i) % choices, all_ids[i]});
  std::stable_sort(routes.begin(), routes.end(), [](Route a, Route b) { return a.expert < b.expert; });
  return routes;
}

// The copies of this rank's own tokens, in the order in which each expert's rank holds them.
static std::vector<Route> departures(Comm* comm, Tensor ids, i64 experts) {
  std::vector<Route> routes;
  for (i64 i = 0; i < ids.size(); i++) routes.push_back({i64(ids[i]) / (experts / comm->size), i, i64(ids[i])});
  std::stable_sort(routes.begin(), routes.end(), [](Route a, Route b) { return a.expert < b.expert; });
  return routes;
}

// Every call names every peer, since the real operators wait for all of them.
static Pieces everyone(Comm* comm) {
  Pieces pieces;
  for (u32 peer = 0; peer < comm->size; peer++) pieces.push_back({peer, nullptr, 0});
  return pieces;
}

static void require(bool rule, const char* text) {
  if (rule) return;
  fprintf(stderr, "the emulated device stops: %s\n", text);
  break_device();
}

static bool is_set(const char* name, const char* value) { return getenv(name) && !strcmp(getenv(name), value); }

static std::string algorithm_of(const char* asked) {
  if (*asked) return asked;
  if (family() != A2) return "fullmesh_v1";
  return is_set("HCCL_INTRA_PCIE_ENABLE", "1") && is_set("HCCL_INTRA_ROCE_ENABLE", "0") ? "hierarchy" : "fullmesh";
}

// The rules are from the operator's tiling in CANN 8.5, and from its page in op-plugin for the later ones.
static int dispatch_error(Tensor* x, Tensor* ids, Comm* comm, i64 experts, i64 quant_mode, const char* asked) {
  const i64 MB = 1 << 20;
  std::string algorithm = algorithm_of(asked);
  trace("Dispatch group=%s algorithm=%s quant_mode=%ld", comm->name.c_str(), algorithm.c_str(), quant_mode);
  auto blocks = [](i64 size, i64 unit) { return (size + unit - 1) / unit; };
  i64 tokens = x->dims[0], hidden = x->dims[1], k = ids->dims[1], n = comm->size, row = 2 * hidden;
  i64 buffer = atol(getenv("HCCL_BUFFSIZE") ?: "200") * MB, layered_tokens = tokens * (row + 128 * blocks(k, 8));
  bool layered = algorithm == "hierarchy", cann_9 = atoi(setting("VERSION", "8.5.0")) >= 9;
  if (int error = tiling_error({{k <= 16, "k"}, {quant_mode == 0 || quant_mode == 2, "quantMode"}, {experts % n == 0, "moeExpertNum"}})) return error;
  if (int error = use_fused_context(comm, algorithm.c_str())) return error;
  if (family() == A2) {
    i64 needed = !layered ? 2 * (tokens * n * std::min(experts / n, k) * row + 2 * MB)
                 : cann_9 ? (experts + n / 4) * blocks(layered_tokens, 512) * 512 + 8 * MB
                          : experts * layered_tokens + 104 * MB;
    return tiling_error({{layered || algorithm == "fullmesh", "commAlg"},
                         {layered ? n == 16 || n == 32 || n == 64 : n % 8 == 0 || (cann_9 && comm->one_mesh), "epWorldSize"},
                         {experts <= (cann_9 ? 1024 : 512) && (cann_9 || layered || experts / n <= 24), "moeExpertNum"},
                         {hidden % 32 == 0 && hidden <= (layered ? 10240 : 7168), "hiddensize"},
                         {tokens <= (layered && cann_9 ? 512 : 256), "batchsize"},
                         {needed <= buffer, "HCCL_BUFFSIZE"}});
  }
  bool second = algorithm == "fullmesh_v2";
  i64 needed = layered ? experts * layered_tokens + 404 * MB
                       : 2 * 512 * tokens * (experts * blocks(blocks(row, 32) * 32 + 64, second ? 480 : 512) + (k + 1) * blocks(row, 512));
  return tiling_error({{algorithm == "fullmesh_v1" || (second && k <= 12) || (layered && cann_9 && n % 16 == 0), "commAlg"},
                       {!comm->over_roce, "groupEp"},
                       {hidden >= 1024 && hidden <= 8192, "hiddensize"},
                       {tokens <= (layered || second ? 256 : 512), "batchsize"},
                       {needed <= buffer, "HCCL_BUFFSIZE"}});
}

// Dynamic quantisation, in the kernel's own order of operations. Returns the scale of each row.
static std::vector<float> quantize(Tensor x, Tensor out) {
  std::vector<float> scales;
  for (i64 start = 0, hidden = x.dims[1]; start < x.size(); start += hidden) {
    float largest = 0;
    for (i64 i = start; i < start + hidden; i++) largest = std::max(largest, std::abs(float(x[i])));
    float factor = 127 / largest;
    for (i64 i = start; i < start + hidden; i++) store(out.at(i), INT8, largest ? std::rint(float(x[i]) * factor) : 0);
    scales.push_back(1 / factor);
  }
  return scales;
}

static std::map<Comm*, bool> awaits_combine;

static Task dispatch(Tensor x, Tensor ids, Comm* comm, i64 experts, Tensor received, Tensor received_scales, Tensor assist) {
  return [=](double& clock) {
    require(!std::exchange(awaits_combine[comm], true), "a dispatch follows a dispatch");
    bool quantized = received.type == INT8;
    Between narrow(quantized ? x.dims[0] : 0, x.dims[1], INT8);
    std::vector<float> scales = quantized ? quantize(x, narrow.tensor) : std::vector<float>();
    char* tokens = quantized ? narrow.tensor.data : x.data;
    u64 row = x.dims[1] * width(received.type), scale = quantized ? sizeof(float) : 0, per_token = ids.dims[1];
    for (i64 i = 0; i < ids.size(); i++)
      for (i64 earlier = i - i % per_token; earlier < i; earlier++) require(ids[i] != ids[earlier], "a token picks an expert twice");
    std::vector<int> all_ids(comm->size * ids.size());
    Pieces own_ids, their_ids, sends = everyone(comm), receives = everyone(comm);
    for (u32 peer = 0; peer < comm->size; peer++) {
      own_ids.push_back({peer, ids.data, u64(ids.bytes())});
      their_ids.push_back({peer, (char*)&all_ids[peer * ids.size()], u64(ids.bytes())});
    }
    double untimed = clock;
    transfer(comm, own_ids, their_ids, 0, untimed);

    int* senders = (int*)assist.data;  // its length, and then the sender of each row
    senders[0] = 0;
    for (Route route : departures(comm, ids, experts)) {
      sends.push_back({u32(route.rank), tokens + route.choice / per_token * row, row});
      if (quantized) sends.push_back({u32(route.rank), (char*)&scales[route.choice / per_token], scale});
    }
    for (Route route : arrivals(comm, all_ids, experts)) {
      receives.push_back({u32(route.rank), received.data + senders[0] * row, row});
      if (quantized) receives.push_back({u32(route.rank), received_scales.data + senders[0] * scale, scale});
      senders[++senders[0]] = route.rank;
    }
    transfer(comm, sends, receives, ids.size() * (row + scale), clock);
  };
}

// Each partial sum is rounded to the dtype, as the algorithm hierarchy rounds what it sends between servers.
static Task combine_tokens(Tensor received, Tensor ids, Tensor assist, Tensor weights, Comm* comm, i64 experts, Tensor out) {
  return [=](double& clock) {
    require(std::exchange(awaits_combine[comm], false), "a combine follows no dispatch");
    i64 hidden = out.dims[1], per_token = ids.dims[1];
    u64 row = hidden * width(out.type);
    Between returned(ids.size(), hidden, out.type);
    Pieces sends = everyone(comm), receives = everyone(comm);
    int* senders = (int*)assist.data;
    for (int i = 0; i < senders[0]; i++) sends.push_back({u32(senders[i + 1]), received.data + i * row, row});
    for (Route route : departures(comm, ids, experts)) receives.push_back({u32(route.rank), returned.tensor.data + route.choice * row, row});
    transfer(comm, sends, receives, ids.size() * row, clock);
    for (i64 i = 0; i < out.size(); i++) {
      store(out.at(i), out.type, 0);
      for (i64 choice = i / hidden * per_token; choice < (i / hidden + 1) * per_token; choice++)
        store(out.at(i), out.type, out[i] + weights[choice] * returned.tensor[choice * hidden + i % hidden]);
    }
  };
}

// Before CANN 9, an A3 needs the counts of tensor parallelism even where there is none.
static int combine_error(Tensor* received, Tensor* tp_counts, i64 tp_size) {
  bool needs_counts = family() == A3 && atoi(setting("VERSION", "8.5.0")) < 9;
  return tiling_error({{received->type == BF16 || received->type == FP16, "expandX"},
                       {!needs_counts || (tp_counts && tp_counts->size() == tp_size), "tpSendCounts"}});
}

RULED_OPERATOR(aclnnMoeDistributeDispatchV2, dispatch_error(x, ids, comm_named(group), experts, quant_mode, algorithm),
               dispatch(*x, *ids, comm_named(group), experts, *received, *scales, *assist), Tensor* x, Tensor* ids, Tensor*, Tensor*, Tensor*,
               char* group, i64, i64, i64 experts, char*, i64, i64, i64, i64, i64, i64 quant_mode, i64, i64, char* algorithm, Tensor* received,
               Tensor* scales, Tensor* assist, Tensor*, Tensor*, Tensor*, Tensor*)
RULED_OPERATOR(aclnnMoeDistributeCombineV2, combine_error(received, tp_counts, tp_size),
               combine_tokens(*received, *ids, *assist, *weights, comm_named(group), experts, *out), Tensor* received, Tensor* ids,
               Tensor* assist, Tensor*, Tensor* weights, Tensor* tp_counts, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*,
               char* group, i64, i64, i64 experts, char*, i64 tp_size, i64, i64, i64, i64, i64, i64, i64, i64, char*, Tensor* out)
