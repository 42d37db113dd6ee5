#include "cc/sim/fiber.h"

#include <c10/core/GradMode.h>
#include <cxxabi.h>
#include <sys/mman.h>

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

namespace gradwire::sim {
namespace {

// Only the pages that are touched take memory.
constexpr size_t kStackBytes = 1 << 20;
constexpr size_t kGuardBytes = 64 << 10;

Fiber* resumed = nullptr;

std::vector<char*>& SpareStacks() {
  static auto& stacks = *new std::vector<char*>();
  return stacks;
}

char* TakeStack() {
  if (std::vector<char*>& spare = SpareStacks(); !spare.empty()) {
    char* const stack = spare.back();
    spare.pop_back();
    return stack;
  }
  void* const pages = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (pages == MAP_FAILED || mprotect(pages, kGuardBytes, PROT_NONE) != 0) throw std::bad_alloc();
  return static_cast<char*>(pages) + kGuardBytes;
}

}  // namespace

Fiber::Fiber(std::function<void()> body) : body_(std::move(body)), stack_(TakeStack()) {
  getcontext(&own_);
  own_.uc_stack.ss_sp = stack_;
  own_.uc_stack.ss_size = kStackBytes;
  own_.uc_link = &caller_;
  makecontext(&own_, &Fiber::Start, 0);
}

Fiber::~Fiber() { SpareStacks().push_back(stack_); }

void Fiber::Resume() {
  resumed = this;
  SwapThreadState();
  swapcontext(&caller_, &own_);
  SwapThreadState();
}

void Fiber::Suspend() { swapcontext(&own_, &caller_); }

void Fiber::Start() {
  Fiber& self = *resumed;
  // What it has captured is destroyed here, since a destructor may wait.
  std::exchange(self.body_, nullptr)();
  self.finished_ = true;
}

void Fiber::SwapThreadState() {
  std::swap(*reinterpret_cast<Exceptions*>(abi::__cxa_get_globals()), exceptions_);
  c10::GradMode::set_enabled(std::exchange(grad_mode_, c10::GradMode::is_enabled()));
}

}  // namespace gradwire::sim
