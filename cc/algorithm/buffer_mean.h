#ifndef GRADWIRE_CC_ALGORITHM_BUFFER_MEAN_H_
#define GRADWIRE_CC_ALGORITHM_BUFFER_MEAN_H_

#include <cstddef>
#include <vector>

#include "cc/tensor/reals.h"

namespace gradwire {

// The mean of the workers' values for one segment of a buffer. Equal values give exactly that
// value. A NaN or an infinity stands for "nothing yet", as in a running minimum, and so counts only
// where no worker has a number. Not safe for concurrent use.
class BufferMean {
 public:
  explicit BufferMean(size_t size) : elements_(size) {}

  // Adds the values of so many workers.
  void Add(Reals values, size_t workers);

  void CopyTo(Reals out) const;

 private:
  struct Element {
    double mean = 0;
    // The workers that had a number.
    double count = 0;
  };

  std::vector<Element> elements_;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_ALGORITHM_BUFFER_MEAN_H_
