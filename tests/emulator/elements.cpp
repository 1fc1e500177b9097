#include "elements.h"

#include <algorithm>
#include <bit>
#include <cstring>

struct Bf16 {
  uint16_t bits;

  Bf16(float value) {
    u32 wide = std::bit_cast<u32>(value);
    bits = (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
  }
  operator float() const { return std::bit_cast<float>(u32(bits) << 16); }
};

// Calls visit with a null pointer to the stored type, and a value of the type in which to compute.
template <class Visit>
static auto with_type(Type type, Visit visit) {
  switch (type) {
    case FP32: return visit((float*)nullptr, float());
    case FP16: return visit((_Float16*)nullptr, float());
    case BF16: return visit((Bf16*)nullptr, float());
    case FP64: return visit((double*)nullptr, double());
    case INT8: return visit((int8_t*)nullptr, int8_t());
    case INT16: return visit((int16_t*)nullptr, int16_t());
    case INT32: return visit((int32_t*)nullptr, int32_t());
    case INT64: return visit((i64*)nullptr, i64());
    case UINT16: return visit((uint16_t*)nullptr, uint16_t());
    case UINT32: return visit((u32*)nullptr, u32());
    case UINT64: return visit((u64*)nullptr, u64());
    default: return visit((uint8_t*)nullptr, uint8_t());
  }
}

int width(Type type) {
  return with_type(type, [](auto* stored, auto) { return sizeof *stored; });
}

double load(const void* at, Type type) {
  return with_type(type, [=]<class Stored, class Value>(Stored*, Value) -> double { return Value(*(const Stored*)at); });
}

void store(void* at, Type type, double value) {
  with_type(type, [=]<class Stored, class Value>(Stored*, Value) {
    *(Stored*)at = std::is_integral_v<Value> ? Value(i64(value)) : Value(value);
  });
}

// A block at a time, so that the sums stay in the cache and each loop is plain enough to be vectorised.
template <class Stored, class Value>
static void combine_as(const std::vector<const char*>& parts, Stored* to, u64 count, Op op) {
  const u64 BLOCK = 2048;
  Value values[BLOCK];
  for (u64 start = 0; start < count; start += BLOCK) {
    u64 size = std::min(BLOCK, count - start);
    auto take = [&](const char* part, auto merge) {
      const Stored* from = (const Stored*)part + start;
      for (u64 i = 0; i < size; i++) values[i] = merge(values[i], Value(from[i]));
    };
    take(parts[0], [](Value, Value first) { return first; });
    for (size_t next = 1; next < parts.size(); next++) {
      if (op == SUM) take(parts[next], [](Value a, Value b) { return a + b; });
      if (op == PROD) take(parts[next], [](Value a, Value b) { return a * b; });
      if (op == MAX) take(parts[next], [](Value a, Value b) { return a > b ? a : b; });
      if (op == MIN) take(parts[next], [](Value a, Value b) { return a < b ? a : b; });
    }
    for (u64 i = 0; i < size; i++) to[start + i] = values[i];
  }
}

void combine(const std::vector<const char*>& parts, char* to, u64 count, Type type, Op op) {
  with_type(type, [&]<class Stored, class Value>(Stored*, Value) { combine_as<Stored, Value>(parts, (Stored*)to, count, op); });
}
