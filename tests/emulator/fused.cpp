// Operators that communicate: a matmul fused with a collective, and the dispatch and combine of expert tokens.
#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "operators.h"

// Three quarters of the shorter part are hidden behind the longer. The parts really run one after the other.
static Task fused(Task compute, Task communicate, bool compute_first) {
  return [=](double& clock) {
    double start = clock, computed = clock;
    if (compute_first) compute(computed);
    communicate(clock);
    if (!compute_first) compute(computed);
    clock = std::max(clock, computed) + std::min(clock - start, computed - start) / 4;
  };
}

// A tensor for what lies between the parts.
struct Between {
  std::vector<char> memory;
  Tensor tensor;

  Between(i64 rows, i64 columns, Type type) : memory(rows * columns * width(type)), tensor{{rows, columns}, {columns, 1}, type, memory.data()} {}

  Pieces shares(Comm* comm) {
    Pieces pieces;
    u64 share = memory.size() / comm->size;
    for (u32 peer = 0; peer < comm->size; peer++) pieces.push_back({peer, memory.data() + peer * share, share});
    return pieces;
  }
};

static Task matmul_all_reduce(Tensor a, Tensor b, Comm* comm, Tensor out) {
  return fused(matmul(a, b, out), [=](double& clock) { all_reduce(comm, out.data, out.data, out.size(), out.type, SUM, clock); }, true);
}

static Task all_gather_matmul(Tensor a, Tensor b, Comm* comm, Tensor out) {
  auto gathered = std::make_shared<Between>(out.dims[0], a.dims[1], a.type);
  Pieces sends;
  for (u32 peer = 0; peer < comm->size; peer++) sends.push_back({peer, a.data, u64(a.bytes())});
  Task gather = [=](double& clock) { transfer(comm, sends, gathered->shares(comm), gathered->memory.size(), clock); };
  return fused(matmul(gathered->tensor, b, out), gather, false);
}

static Task matmul_reduce_scatter(Tensor a, Tensor b, Comm* comm, Tensor out) {
  auto product = std::make_shared<Between>(a.dims[0], b.dims[1], a.type);
  Task scatter = [=](double& clock) { reduce(comm, product->shares(comm), out.data, out.type, SUM, product->memory.size(), clock); };
  return fused(matmul(a, b, product->tensor), scatter, true);
}

OPERATOR(aclnnMatmulAllReduce, matmul_all_reduce(*a, *b, comm_named(group), *out), Tensor* a, Tensor* b, Tensor*, char* group, char*, i64,
         i64, Tensor* out)
OPERATOR(aclnnAllGatherMatmul, all_gather_matmul(*a, *b, comm_named(group), *out), Tensor* a, Tensor* b, Tensor*, char* group, i64, i64,
         i64, Tensor* out, Tensor*)
OPERATOR(aclnnMatmulReduceScatter, matmul_reduce_scatter(*a, *b, comm_named(group), *out), Tensor* a, Tensor* b, Tensor*, char* group,
         char*, i64, i64, Tensor* out)

// ---- Experts. Each call takes as long as a collective of the rows that the rank sends out or gets back.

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

static std::map<Comm*, bool> awaits_combine;

static Task dispatch(Tensor x, Tensor ids, Comm* comm, i64 experts, Tensor received, Tensor assist) {
  trace("Dispatch group=%s", comm->name.c_str());
  return [=](double& clock) {
    require(!std::exchange(awaits_combine[comm], true), "a dispatch follows a dispatch");
    u64 row = x.bytes() / x.dims[0], per_token = ids.dims[1];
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
    for (Route route : departures(comm, ids, experts)) sends.push_back({u32(route.rank), x.data + route.choice / per_token * row, row});
    for (Route route : arrivals(comm, all_ids, experts)) {
      receives.push_back({u32(route.rank), received.data + senders[0] * row, row});
      senders[++senders[0]] = route.rank;
    }
    transfer(comm, sends, receives, ids.size() * row, clock);
  };
}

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
      double sum = 0;
      for (i64 choice = i / hidden * per_token; choice < (i / hidden + 1) * per_token; choice++)
        sum += weights[choice] * returned.tensor[choice * hidden + i % hidden];
      store(out.at(i), out.type, sum);
    }
  };
}

OPERATOR(aclnnMoeDistributeDispatchV2, dispatch(*x, *ids, comm_named(group), experts, *received, *assist), Tensor* x, Tensor* ids, Tensor*,
         Tensor*, Tensor*, char* group, i64, i64, i64 experts, char*, i64, i64, i64, i64, i64, i64, i64, i64, char*, Tensor* received,
         Tensor*, Tensor* assist, Tensor*, Tensor*, Tensor*, Tensor*)
OPERATOR(aclnnMoeDistributeCombineV2, combine_tokens(*received, *ids, *assist, *weights, comm_named(group), experts, *out),
         Tensor* received, Tensor* ids, Tensor* assist, Tensor*, Tensor* weights, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*, Tensor*,
         Tensor*, char* group, i64, i64, i64 experts, char*, i64, i64, i64, i64, i64, i64, i64, i64, i64, char*, Tensor* out)
