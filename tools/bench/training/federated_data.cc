#include "tools/bench/training/federated_data.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/avg_pool2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randperm.h>

#include "absl/types/span.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"

namespace gradwire::bench {

absl::StatusOr<ImageSet> ReadPooledImages(const std::string& folder) {
  constexpr int64_t kSide = 28;
  GRADWIRE_ASSIGN_OR_RETURN(ImageSet set, ReadImageSet(folder));
  for (Images* each : {&set.train, &set.test}) {
    if (each->pixels.size(1) != kSide * kSide || each->labels.max().item<int64_t>() >= kClasses)
      return Invalid(folder, " must hold images of 28 by 28 pixels, in 10 classes");
    each->pixels = at::avg_pool2d(each->pixels.view({-1, 1, kSide, kSide}), 2);
  }
  return set;
}

absl::StatusOr<std::vector<ClientData>> Deal(const Images& all, int64_t clients,
                                             int64_t images_each, uint64_t seed) {
  if (clients < 1 || clients % kClasses != 0 || images_each < 2 || images_each % 2 != 0)
    return Invalid("the clients must be a multiple of 10, and each one's images a multiple of 2");
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  std::vector<std::vector<at::Tensor>> shares;
  for (int64_t label = 0; label < kClasses; ++label) {
    const at::Tensor rows = all.labels.eq(label).nonzero().view(-1);
    const int64_t wanted = clients * images_each / kClasses;
    if (rows.size(0) < wanted)
      return Invalid("the label ", label, " has ", rows.size(0), " images, and needs ", wanted);
    const at::Tensor drawn = at::randperm(rows.size(0), generator, at::kLong).narrow(0, 0, wanted);
    shares.push_back(rows.index_select(0, drawn).split(images_each / 2));
  }
  const at::Tensor order = at::randperm(clients, generator, at::kLong);
  std::vector<ClientData> dealt;
  for (const int64_t each : absl::MakeSpan(order.const_data_ptr<int64_t>(), clients)) {
    ClientData& client = dealt.emplace_back();
    client.labels = {each % kClasses, (each + 1 + each / kClasses % (kClasses - 1)) % kClasses};
    std::vector<at::Tensor> parts;
    for (const int64_t label : client.labels) {
      parts.push_back(shares[label].back());
      shares[label].pop_back();
    }
    const at::Tensor rows = at::cat(parts);
    client.images = {all.pixels.index_select(0, rows), all.labels.index_select(0, rows)};
  }
  return dealt;
}

}  // namespace gradwire::bench
