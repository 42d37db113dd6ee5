#include "cc/rpc/environment.h"

#include <utf8_validity.h>

#include <array>
#include <cstdlib>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"
#include "cc/rpc/address.h"
#include "cc/rpc/cluster_spec.h"
#include "cc/server/plan.h"

namespace gradwire {
namespace {

constexpr int kDefaultPort = 29500;
constexpr int kLastPort = 65535;
constexpr size_t kMostTokenFileBytes = 1 << 20;

// The variables that one launcher sets.
struct Launcher {
  const char* rank;
  const char* workers;
  const char* local_rank;
  const char* local_workers;
};

bool IsOpenMpi(const Launcher& launcher) { return absl::StartsWith(launcher.rank, "OMPI"); }

// The innermost first: torchrun and mpirun are often started by Slurm.
constexpr std::array kLaunchers = {
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE"},
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
    Launcher{"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_TASKS_PER_NODE"},
};

// Of "gpu[03-05,09],login", returns "gpu03".
std::string FirstSlurmHost(absl::string_view list) {
  std::string host;
  bool in_brackets = false;
  bool skipping = false;
  for (const char each : list) {
    if (each == '[' || each == ']') {
      in_brackets = each == '[';
      skipping = false;
    } else if (each == ',' && !in_brackets) {
      break;
    } else {
      skipping |= in_brackets && (each == ',' || each == '-');
      if (!skipping) host += each;
    }
  }
  return host;
}

// Reads variables, and keeps the first mistake.
class Reader {
 public:
  explicit Reader(Environment environment) : environment_(environment) {}

  const absl::Status& status() const { return status_; }

  bool Has(const char* name) { return !Text(name).empty(); }

  proto::ClusterSpec ReadCluster() {
    proto::ClusterSpec spec;
    spec.set_workers(1);
    for (const absl::string_view each :
         absl::StrSplit(Text("GRADWIRE_SERVERS"), ',', absl::SkipWhitespace())) {
      const absl::StatusOr<Address> server = Address::Parse(each);
      server.ok() ? spec.add_servers(server->ToString())
                  : status_.Update(Annotate("GRADWIRE_SERVERS", server.status()));
    }
    if (const Launcher* launcher = FindLauncher()) {
      spec.set_workers(Number(launcher->workers, 1, kMaxWorkers));
      spec.set_rank(Number(launcher->rank, 0, spec.workers() - 1));
      if (Has(launcher->local_rank))
        spec.set_local_rank(Number(launcher->local_rank, 0, kMaxWorkers));
      if (spec.workers() > 1 && spec.servers().empty())
        spec.set_address(Address{Host(*launcher), Port(*launcher)}.ToString());
    }
    spec.set_bind(Text("GRADWIRE_BIND"));
    spec.set_metrics(Text("GRADWIRE_METRICS"));
    *spec.mutable_security() = ReadSecurity();
    return spec;
  }

  proto::ClusterSpec::Security ReadSecurity() {
    proto::ClusterSpec::Security security;
    security.set_token(Text("GRADWIRE_TOKEN"));
    if (security.token().empty() && Has("GRADWIRE_TOKEN_FILE")) {
      const absl::StatusOr<std::string> text =
          ReadTextFile(Text("GRADWIRE_TOKEN_FILE"), kMostTokenFileBytes);
      status_.Update(Annotate("GRADWIRE_TOKEN_FILE", text.status()));
      security.set_token(Checked("the file in GRADWIRE_TOKEN_FILE", text.value_or("")));
      if (security.token().empty())
        status_.Update(Invalid("the file in GRADWIRE_TOKEN_FILE is empty"));
    }
    security.set_authority_file(Text("GRADWIRE_TLS_CA"));
    security.set_certificate_file(Text("GRADWIRE_TLS_CERT"));
    security.set_key_file(Text("GRADWIRE_TLS_KEY"));
    security.set_server_name(Text("GRADWIRE_TLS_NAME"));
    security.set_mutual(Switch("GRADWIRE_TLS_MUTUAL"));
    security.set_insecure(Switch("GRADWIRE_INSECURE"));
    return security;
  }

 private:
  const Launcher* FindLauncher() {
    // A batch script has Slurm's variables too, though only srun starts the other tasks.
    const bool in_batch_script = Text("ENVIRONMENT") == "BATCH" && !Has("SLURM_STEP_ID");
    for (const Launcher& each : kLaunchers) {
      if (!Has(each.rank) || (in_batch_script && absl::StartsWith(each.rank, "SLURM"))) continue;
      if (Has(each.workers) || &each != &kLaunchers[2]) return &each;
    }
    if (Has("WORLD_SIZE") && Text("WORLD_SIZE") != "1")
      status_.Update(Invalid("WORLD_SIZE is set, but RANK is not"));
    return nullptr;
  }

  std::string Host(const Launcher& launcher) {
    if (Text(launcher.local_workers) == Text(launcher.workers)) return "127.0.0.1";
    if (Has("MASTER_ADDR")) {
      std::string host(absl::StripSuffix(absl::StripPrefix(Text("MASTER_ADDR"), "["), "]"));
      if (absl::c_count(host, ':') == 1 || !Address::Parse(Address{host}.ToString()).ok()) {
        status_.Update(
            Invalid("MASTER_ADDR must be a host name or an IP address, with no port, but is \"",
                    absl::CHexEscape(host), "\""));
      }
      return host;
    }
    // mpirun's own step leaves out the node that mpirun is on.
    for (const char* name : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
      if (!IsOpenMpi(launcher) && Has(name)) return FirstSlurmHost(Text(name));
    }
    status_.Update(
        Invalid(launcher.rank, " is set, but MASTER_ADDR is not. Set it to the host of worker 0"));
    return "";
  }

  int Port(const Launcher& launcher) {
    // Kubernetes gives it a URL if there is a service named gradwire.
    if (Has("GRADWIRE_PORT") && !absl::StartsWith(Text("GRADWIRE_PORT"), "tcp://"))
      return Number("GRADWIRE_PORT", 1, kLastPort);
    // torchrun's own store listens on MASTER_PORT.
    const int shift = Has("TORCHELASTIC_RUN_ID") ? 1 : 0;
    if (Has("MASTER_PORT")) return Number("MASTER_PORT", 1, kLastPort - shift) + shift;
    if (!Has("SLURM_JOB_ID")) return kDefaultPort;
    // Jobs and steps that share a node get different ports, below those that Linux hands out.
    constexpr int kMost = std::numeric_limits<int>::max();
    int step = 0;
    if (IsOpenMpi(launcher) || !absl::SimpleAtoi(Text("SLURM_STEP_ID"), &step) || step < 0)
      step = 0;
    return 20000 + (Number("SLURM_JOB_ID", 0, kMost) % 9000 + step % 9000 * 997) % 9000;
  }

  std::string Text(const char* name) { return Checked(name, environment_(name)); }

  std::string Checked(const char* name, absl::string_view text) {
    if (utf8_range::IsStructurallyValid(text)) return std::string(absl::StripAsciiWhitespace(text));
    status_.Update(Invalid(name, " is not UTF-8"));
    return "";
  }

  int Number(const char* name, int least, int most) {
    int number = 0;
    if (absl::SimpleAtoi(Text(name), &number) && number >= least && number <= most) return number;
    status_.Update(
        Invalid(name, " must be a number from ", least, " to ", most, ", but is ",
                Has(name) ? absl::StrCat("\"", absl::CHexEscape(Text(name)), "\"") : "not set"));
    return least;
  }

  bool Switch(const char* name) {
    bool on = false;
    if (Has(name) && !absl::SimpleAtob(Text(name), &on))
      status_.Update(Invalid(name, " must be true or false"));
    return on;
  }

  const Environment environment_;
  absl::Status status_;
};

}  // namespace

std::string ProcessEnvironment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): we never set any.
  return value == nullptr ? "" : value;
}

absl::StatusOr<Cluster> ClusterFromEnvironment() {
  GRADWIRE_ASSIGN_OR_RETURN(const proto::ClusterSpec spec, ClusterSpecFromEnvironment());
  return ToCluster(spec);
}

absl::StatusOr<proto::ClusterSpec> ClusterSpecFromEnvironment(Environment environment) {
  Reader reader(environment);
  proto::ClusterSpec spec = reader.ReadCluster();
  GRADWIRE_RETURN_IF_ERROR(reader.status());
  return spec;
}

absl::StatusOr<Security> SecurityFromEnvironment() {
  Reader reader(ProcessEnvironment);
  Security security = ToSecurity(reader.ReadSecurity());
  GRADWIRE_RETURN_IF_ERROR(reader.status());
  // What a server would refuse is refused here too, where no server may be started.
  GRADWIRE_RETURN_IF_ERROR(
      Annotate(reader.Has("GRADWIRE_TOKEN") ? "GRADWIRE_TOKEN" : "GRADWIRE_TOKEN_FILE",
               TlsFiles::Read({security.token}).status()));
  return security;
}

}  // namespace gradwire
