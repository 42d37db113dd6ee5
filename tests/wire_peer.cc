// The C++ side of WireFormatsTest, on the public API alone.
//
//   wire_peer write FOLDER   writes the sample tensors as messages and files
//   wire_peer read FOLDER    prints how many tensors of each file there equal their samples

#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cc/gradwire.h"
#include "cc/testing/wire.h"

namespace gradwire::testing {
namespace {

absl::Status Write(const std::string& folder) {
  FileSystem& files = FileSystem::Posix();
  for (const auto& [name, tensor] : SampleTensors()) {
    GRADWIRE_ASSIGN_OR_RETURN(const std::string message, SerializeTensor(tensor));
    GRADWIRE_RETURN_IF_ERROR(
        files.Create(absl::StrCat(folder, "/", name, ".pb")).value()->Append(message));
  }
  const std::string stem = folder + "/all_types";
  GRADWIRE_RETURN_IF_ERROR(WriteTensorFile(SampleTensors(), *files.Create(stem + ".gwt").value()));
  return WriteSafetensors(SampleTensors(), *files.Create(stem + ".safetensors").value());
}

absl::StatusOr<TensorMap> ReadAny(const std::string& folder, const std::string& name) {
  const std::string bytes = FileContents(folder + "/" + name);
  StringSource source(bytes);
  if (IsTensorFile(bytes)) return ReadTensorFile(source);
  const size_t dot = name.rfind('.');
  if (name.substr(dot) == ".safetensors") return ReadSafetensors(source);
  GRADWIRE_ASSIGN_OR_RETURN(const at::Tensor tensor, DeserializeTensor(bytes));
  return TensorMap{{name.substr(0, dot), tensor}};
}

absl::Status Read(const std::string& folder) {
  const TensorMap samples = SampleTensors();
  GRADWIRE_ASSIGN_OR_RETURN(const auto names, FileSystem::Posix().List(folder));
  for (const std::string& name : names) {
    GRADWIRE_ASSIGN_OR_RETURN(const TensorMap tensors, ReadAny(folder, name));
    int same = 0;
    for (const auto& [key, tensor] : tensors) same += SameBits(tensor, samples.at(key)) ? 1 : 0;
    std::cout << name << ": " << same << " of " << tensors.size() << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace gradwire::testing

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv, argv + argc);
  const absl::Status status = args.at(1) == "write" ? gradwire::testing::Write(args.at(2))
                                                    : gradwire::testing::Read(args.at(2));
  if (!status.ok()) std::cout << status << '\n';
  return status.ok() ? 0 : 1;
} catch (const std::exception& error) {
  std::cout << error.what() << '\n';
  return 1;
}
