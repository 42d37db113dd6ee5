#include "cc/optim/recipe.h"

#include "absl/strings/str_cat.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/codec/codec_spec.h"
#include "cc/optim/formula.h"

namespace gradwire {
namespace {

absl::Status CheckGroup(const Group& group, const Optimizer& usual) {
  if (group.names.empty() && group.kinds.empty() && group.tensors.empty())
    return Invalid("it has no names, kinds or tensors, and so matches no parameter");
  if (group.rate_scale)
    GRADWIRE_RETURN_IF_ERROR(CheckNotNegative("the scale of the rate", *group.rate_scale));
  if (group.weight_decay)
    GRADWIRE_RETURN_IF_ERROR(CheckFinite("the weight decay", *group.weight_decay));
  if (group.codec) GRADWIRE_RETURN_IF_ERROR(ParseCodec(*group.codec).status());
  if (!group.optimizer) return absl::OkStatus();
  const Optimizer& own = *group.optimizer;
  if ((own.rescale != 1 && own.rescale != usual.rescale) ||
      (own.begin_count != 0 && own.begin_count != usual.begin_count))
    return Invalid("its optimizer cannot have another rescaling or first count than the recipe's");
  return own.Validate();
}

}  // namespace

absl::Status Recipe::Validate() const {
  GRADWIRE_RETURN_IF_ERROR(optimizer.Validate());
  if (const double decay = layer_decay.value_or(1); !(decay > 0) || decay > 1)
    return Invalid("the decay by layer must be above 0 and at most 1, but is ", decay);
  for (size_t i = 0; i < groups.size(); ++i) {
    GRADWIRE_RETURN_IF_ERROR(
        Annotate(absl::StrCat("group ", i + 1), CheckGroup(groups[i], optimizer)));
  }
  return absl::OkStatus();
}

}  // namespace gradwire
