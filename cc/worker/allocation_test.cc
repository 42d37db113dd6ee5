// Counts calls of the allocator, from any library and thread, during steps.

#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <string>

#include "cc/testing/status_matchers.h"
#include "cc/testing/tensors.h"
#include "cc/worker/parameter_server.h"

namespace {
std::atomic<int> allocations = 0;
}  // namespace

// NOLINTBEGIN: these are glibc's names.
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);

void* malloc(size_t size) noexcept {
  ++allocations;
  return __libc_malloc(size);
}

int posix_memalign(void** result, size_t alignment, size_t size) noexcept {
  ++allocations;
  *result = __libc_memalign(alignment, size);
  return *result == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND

namespace gradwire {
namespace {

TEST(AllocationTest, ASteadyStepAllocatesNothing) {
  at::set_num_threads(2);
  for (const int64_t size : {10, 20'000, 200'000}) {
    const auto server = ParameterServer::Create({Adam{}}).value();
    const at::Tensor values = testing::Random({size}, 1);
    for (int replicas = 1; replicas <= 4; ++replicas) {
      std::vector<at::Tensor> weights(replicas);
      for (at::Tensor& weight : weights) weight = testing::Trainable(values, values);
      ASSERT_OK(server->Register("a name too long for a small string " + std::to_string(replicas),
                                 weights));
    }

    const int at_start = allocations;
    ASSERT_OK(server->Step(0.1));
    const int after_first = allocations;
    bool ok = true;
    for (int step = 0; step < 10; ++step) ok &= server->Step(0.1).ok();
    EXPECT_EQ(allocations, after_first);
    EXPECT_GT(after_first, at_start);
    EXPECT_TRUE(ok);
  }
}

}  // namespace
}  // namespace gradwire
