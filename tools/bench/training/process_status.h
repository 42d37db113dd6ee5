#ifndef GRADWIRE_TOOLS_BENCH_TRAINING_PROCESS_STATUS_H_
#define GRADWIRE_TOOLS_BENCH_TRAINING_PROCESS_STATUS_H_

#include <fstream>
#include <string>

namespace gradwire::bench {

// Of a field of this process's status, such as "VmHWM:".
inline double Kilobytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double value = 0;
  for (std::string word; status >> word && word != field;) {
  }
  status >> value;
  return value;
}

}  // namespace gradwire::bench

#endif  // GRADWIRE_TOOLS_BENCH_TRAINING_PROCESS_STATUS_H_
