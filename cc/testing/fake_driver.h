#ifndef GRADWIRE_CC_TESTING_FAKE_DRIVER_H_
#define GRADWIRE_CC_TESTING_FAKE_DRIVER_H_

namespace gradwire::testing {

// Says whether servers that are made from now on use Gradwire's own kernel. The simulated devices
// get a driver, which finds each entry in the real PTX and runs its body on the CPU.
void UseOwnKernel(bool on);

}  // namespace gradwire::testing

#endif  // GRADWIRE_CC_TESTING_FAKE_DRIVER_H_
