// A matmul fused with a collective. The rules are from each operator's page in op-plugin.
#include <algorithm>
#include <bit>
#include <memory>

#include "fused.h"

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

static int group_error(Tensor* a, Comm* comm) {
  bool fits_chip = family() == A2 ? comm->size <= 8 && comm->one_mesh : family() != A3 || (comm->size <= 32 && !comm->over_roce);
  return tiling_error({{a->type == BF16 || a->type == FP16, "dtype"}, {std::has_single_bit(comm->size) && fits_chip, "rankSize"}})
             ?: use_fused_context(comm, "");
}

static int all_reduce_error(Tensor* a, Comm* comm) { return tiling_error({{family() != A3, "socVersion"}}) ?: group_error(a, comm); }

// `gathered` is the second output of an allgather. Before the 950, only the mode aiv comes to the operators named V2.
static int sharded_error(Tensor* a, Comm* comm, const char* mode = nullptr, Tensor* gathered = nullptr) {
  trace("FusedMatmul mode=%s", mode ?: "ai_cpu");
  bool aiv = mode && !strcmp(mode, "aiv");
  return group_error(a, comm) ?: tiling_error({{a->dims[1] >= 256 && a->dims[1] < 65535, "k"},
                                               {!mode || aiv || family() == A950, "commMode"},
                                               {!aiv || comm->size <= 8 || family() == A950, "rankSize"},
                                               {!aiv || !gathered || gathered->size(), "gatherOut"}});
}

RULED_OPERATOR(aclnnMatmulAllReduce, all_reduce_error(a, comm_named(group)), matmul_all_reduce(*a, *b, comm_named(group), *out),
               Tensor* a, Tensor* b, Tensor*, char* group, char*, i64, i64, Tensor* out)
RULED_OPERATOR(aclnnAllGatherMatmul, sharded_error(a, comm_named(group)), all_gather_matmul(*a, *b, comm_named(group), *out),
               Tensor* a, Tensor* b, Tensor*, char* group, i64, i64, i64, Tensor* out, Tensor*)
RULED_OPERATOR(aclnnAllGatherMatmulV2, sharded_error(a, comm_named(group), mode, gathered), all_gather_matmul(*a, *b, comm_named(group), *out),
               Tensor* a, Tensor* b, Tensor*, Tensor*, Tensor*, Tensor*, i64, char* group, i64, i64, i64, i64, char* mode, Tensor* out,
               Tensor* gathered, Tensor*)
RULED_OPERATOR(aclnnMatmulReduceScatter, sharded_error(a, comm_named(group)), matmul_reduce_scatter(*a, *b, comm_named(group), *out),
               Tensor* a, Tensor* b, Tensor*, char* group, char*, i64, i64, Tensor* out)
RULED_OPERATOR(aclnnMatmulReduceScatterV2, sharded_error(a, comm_named(group), mode), matmul_reduce_scatter(*a, *b, comm_named(group), *out),
               Tensor* a, Tensor* b, Tensor*, Tensor*, Tensor*, Tensor*, i64, char* group, char*, i64, i64, i64, char* mode, Tensor* out, Tensor*)
