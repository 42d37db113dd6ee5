#ifndef GRADWIRE_TOOLS_BENCH_BARE_LOOPS_H_
#define GRADWIRE_TOOLS_BENCH_BARE_LOOPS_H_

// The peer `memory`: loops with next to no arithmetic, on LibTorch's threads and the widest
// vectors.

#include <cstdint>

namespace gradwire::bench {

// Adds one array into another.
void BareAdd(const float* from, float* to, int64_t size);

// Reads and writes the four arrays of an Adam step, and leaves the gradient zero. With a null
// `variance`, it has the three of a Lion step.
void BareStep(float* gradient, float* weight, float* mean, float* variance, int64_t size);

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_BARE_LOOPS_H_
