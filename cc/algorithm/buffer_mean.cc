#include "cc/algorithm/buffer_mean.h"

#include <cmath>
#include <type_traits>

namespace gradwire {

void BufferMean::Add(Reals values, size_t workers) {
  const auto weight = static_cast<double>(workers);
  values.Visit([&](const auto* data) {
    for (size_t i = 0; i < elements_.size(); ++i) {
      auto& [mean, count] = elements_[i];
      const double value = data[i];
      if (count == 0) mean = value;
      if (!std::isfinite(value)) continue;
      count += weight;
      // Neither product can overflow, where a sum of the largest numbers would.
      if (value != mean) mean = mean * (1 - weight / count) + value * (weight / count);
    }
  });
}

void BufferMean::CopyTo(Reals out) const {
  out.Visit([&](auto* data) {
    for (size_t i = 0; i < elements_.size(); ++i)
      data[i] = static_cast<std::remove_pointer_t<decltype(data)>>(elements_[i].mean);
  });
}

}  // namespace gradwire
