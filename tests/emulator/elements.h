// Element types, by their aclDataType, and arithmetic on them.
#pragma once
#include <vector>

#include "host.h"

enum Type { FP32 = 0, FP16, INT8, INT32, UINT8, INT16 = 6, UINT16, UINT32, INT64, UINT64, FP64, BF16 = 27 };
enum Op { SUM, PROD, MAX, MIN, NO_OP };  // HcclReduceOp

int width(Type type);
double load(const void* at, Type type);
void store(void* at, Type type, double value);

// `to` may be one of the parts.
void combine(const std::vector<const char*>& parts, char* to, u64 count, Type type, Op op);
