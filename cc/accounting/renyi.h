#ifndef GRADWIRE_CC_ACCOUNTING_RENYI_H_
#define GRADWIRE_CC_ACCOUNTING_RENYI_H_

namespace gradwire {

// Returns an upper bound on the Renyi divergence of one round of the Gaussian mechanism
// on a Poisson sample, by section 3.3 of Mironov, Talwar and Zhang (2019). It is tight
// for a whole `order`, and may be infinite for another. It is never NaN.
// Requires `order` > 1, 0 < `chance` <= 1 and `noise_multiplier` >= 0.
double RenyiDivergence(double order, double chance, double noise_multiplier);

}  // namespace gradwire

#endif  // GRADWIRE_CC_ACCOUNTING_RENYI_H_
