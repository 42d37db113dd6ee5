#ifndef GRADWIRE_CC_CLI_PREFIXED_OUTPUT_H_
#define GRADWIRE_CC_CLI_PREFIXED_OUTPUT_H_

#include <array>
#include <string>

namespace gradwire {

// A pipe from a child's standard output or error to this process's own. It passes on
// whole lines, each after a prefix. It owns the pipe. Not safe for concurrent use.
class PrefixedOutput {
 public:
  PrefixedOutput(std::string prefix, int stream);
  PrefixedOutput(const PrefixedOutput&) = delete;
  PrefixedOutput& operator=(const PrefixedOutput&) = delete;
  ~PrefixedOutput();

  // After the fork, the child calls the first and the parent the second.
  void TakeOver() const;
  void Listen();

  // Until the child has closed its end.
  bool is_open() const { return descriptor() >= 0; }
  int descriptor() const { return ends_[0]; }

  // Neither waits for the child. Forward returns whether there was anything, and Drain
  // passes on all that there is, a last line with no end too.
  bool Forward();
  void Drain();

 private:
  void Write(bool all);

  const std::string prefix_;
  const int stream_;
  std::array<int, 2> ends_ = {-1, -1};
  std::string pending_;
  bool after_return_ = false;
};

}  // namespace gradwire

#endif  // GRADWIRE_CC_CLI_PREFIXED_OUTPUT_H_
