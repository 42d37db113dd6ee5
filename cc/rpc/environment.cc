#include "cc/rpc/environment.h"

#include <utf8_validity.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <limits>

#include "absl/algorithm/container.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "absl/strings/strip.h"
#include "cc/base/errors.h"
#include "cc/base/status_macros.h"
#include "cc/base/text.h"
#include "cc/plan/plan.h"
#include "cc/rpc/address.h"
#include "cc/rpc/cluster_spec.h"
#include "cc/rpc/environment_torchrun.h"

namespace gradwire {
namespace {

constexpr int kDefaultPort = 29500;
constexpr int kLastPort = 65535;
constexpr size_t kMostTokenFileBytes = 1 << 20;

enum class Family : uint8_t { kPlain, kMpi, kSlurm, kKubeflow };

// The variables that one launcher sets. One that does not tell the number of workers leaves
// WORLD_SIZE to the user.
struct Launcher {
  Family family;
  const char* rank;
  const char* workers;
  const char* local_rank = "";
  const char* local_workers = "";
  // Tells this launcher from a later one that sets the same `rank`.
  const char* mark = rank;
};

// The innermost first: torchrun and mpirun are often started by Slurm, or in a pod.
constexpr std::array kLaunchers = {
    Launcher{Family::kPlain, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    Launcher{Family::kMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
             "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    // MPICH's mpiexec, and the same with -pmi-port.
    Launcher{Family::kMpi, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS",
             "MPI_LOCALNRANKS"},
    Launcher{Family::kMpi, "PMI_ID", "WORLD_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    Launcher{Family::kSlurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
             "SLURM_STEP_TASKS_PER_NODE", "SLURM_STEP_NUM_TASKS"},
    Launcher{Family::kSlurm, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID",
             "SLURM_TASKS_PER_NODE"},
    // Any other that speaks PMI or PMIx. So does srun, but its own variables say more.
    Launcher{Family::kMpi, "PMI_RANK", "PMI_SIZE"},
    Launcher{Family::kMpi, "PMIX_RANK", "WORLD_SIZE"},
    // With no torchrun to read these, a pod is one worker.
    Launcher{Family::kKubeflow, "PET_NODE_RANK", "PET_NNODES"},
    Launcher{Family::kPlain, "JOB_COMPLETION_INDEX", "WORLD_SIZE"},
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
    if (const Launcher* launcher = FindLauncher()) ReadPlace(*launcher, spec);
    if (Has("GRADWIRE_JOB")) spec.set_job_name(Text("GRADWIRE_JOB"));
    if (Has("GRADWIRE_COPIES")) spec.set_copies(Number("GRADWIRE_COPIES", 1, 2));
    spec.set_store(Text("GRADWIRE_STORE"));
    spec.set_bind(Text("GRADWIRE_BIND"));
    spec.set_metrics(Text("GRADWIRE_METRICS"));
    if (Has("GRADWIRE_FILES")) {
      spec.set_file_server(Text("GRADWIRE_FILES"));
      status_.Update(Annotate("GRADWIRE_FILES", Address::Parse(spec.file_server()).status()));
    }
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

  const Launcher* FindLauncher() {
    // A batch script has Slurm's variables too, though only srun starts the other tasks.
    const bool in_batch_script = Text("ENVIRONMENT") == "BATCH" && !Has("SLURM_STEP_ID");
    for (const Launcher& each : kLaunchers) {
      if (Has(each.rank) && Has(each.mark) && (!in_batch_script || each.family != Family::kSlurm))
        return &each;
    }
    for (const Launcher& each : kLaunchers) {
      if (each.family != Family::kSlurm && Has(each.workers) && Text(each.workers) != "1")
        status_.Update(Invalid(each.workers, " is set, but ", each.rank, " is not"));
    }
    return nullptr;
  }

 private:
  void ReadPlace(const Launcher& launcher, proto::ClusterSpec& spec) {
    if (absl::string_view(launcher.workers) == "WORLD_SIZE" &&
        absl::string_view(launcher.rank) != "RANK") {
      // The copies of a sweep are numbered too.
      if (Text("WORLD_SIZE") == "1") return;
      if (!Has("WORLD_SIZE")) {
        status_.Update(Invalid(launcher.rank,
                               " is set, but WORLD_SIZE is not. Set it to the number of workers, "
                               "or to 1 for each to train alone"));
      }
    }
    spec.set_workers(Number(launcher.workers, 1, kMaxWorkers));
    spec.set_rank(Number(launcher.rank, 0, spec.workers() - 1));
    if (Has(launcher.local_rank)) spec.set_local_rank(Number(launcher.local_rank, 0, kMaxWorkers));
    spec.set_job_name(JobName(launcher));
    if (spec.workers() > 1 && spec.servers().empty())
      spec.set_address(Address{Host(launcher), Port(launcher, spec.rank())}.ToString());
  }

  // Only the launcher that gives the ranks can vouch that all of them have the same name.
  std::string JobName(const Launcher& launcher) {
    const auto named = [&](const char* prefix, const char* name) {
      return Has(name) ? prefix + Text(name) : "";
    };
    switch (launcher.family) {
      case Family::kPlain:
        return Text("TORCHELASTIC_RUN_ID") == "none" ? ""
                                                     : named("torchrun-", "TORCHELASTIC_RUN_ID");
      case Family::kMpi:
        // With MPICH, it would be that of a launcher further out.
        return Has("MPI_LOCALNRANKS") ? "" : named("mpi-", "PMIX_NAMESPACE");
      case Family::kSlurm:
        // Each part of a heterogeneous job has an id of its own.
        return Has("SLURM_HET_SIZE")
                   ? ""
                   : named("slurm-", "SLURM_JOB_ID") + named(".", "SLURM_STEP_ID");
      case Family::kKubeflow:
        return named("kubeflow-", "PET_MASTER_ADDR");
    }
    return "";
  }

  std::string Host(const Launcher& launcher) {
    if (Text(launcher.local_workers) == Text(launcher.workers)) return "127.0.0.1";
    const char* const name = launcher.family == Family::kKubeflow && !Has("MASTER_ADDR")
                                 ? "PET_MASTER_ADDR"
                                 : "MASTER_ADDR";
    if (Has(name)) return HostIn(name);
    // mpirun's own step need not begin with the node of rank 0.
    for (const char* list : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
      if (launcher.family != Family::kMpi && Has(list)) return FirstSlurmHost(Text(list));
    }
    status_.Update(
        Invalid(launcher.rank, " is set, but ", name, " is not. Set it to the host of worker 0"));
    return "";
  }

  std::string HostIn(const char* name) {
    std::string host(absl::StripSuffix(absl::StripPrefix(Text(name), "["), "]"));
    if (absl::c_count(host, ':') == 1 || !Address::Parse(Address{host}.ToString()).ok()) {
      status_.Update(Invalid(name, " must be a host name or an IP address, with no port, but is ",
                             Quoted(host)));
    }
    return host;
  }

  int Port(const Launcher& launcher, int rank) {
    // Kubernetes gives it a URL if there is a service named gradwire.
    if (Has("GRADWIRE_PORT") && !absl::StartsWith(Text("GRADWIRE_PORT"), "tcp://"))
      return Number("GRADWIRE_PORT", 1, kLastPort);
    if (Has("MASTER_PORT"))
      return Has("TORCHELASTIC_RUN_ID") ? PortBesideTorchrun(launcher, rank)
                                        : Number("MASTER_PORT", 1, kLastPort);
    if (launcher.family == Family::kKubeflow && Has("PET_MASTER_PORT"))
      return Number("PET_MASTER_PORT", 1, kLastPort);
    if (!Has("SLURM_JOB_ID")) return kDefaultPort;
    // Jobs and steps that share a node get different ports, below those that Linux hands out.
    constexpr int kMost = std::numeric_limits<int>::max();
    int step = 0;
    if (launcher.family == Family::kMpi || !absl::SimpleAtoi(Text("SLURM_STEP_ID"), &step) ||
        step < 0)
      step = 0;
    return 20000 + (Number("SLURM_JOB_ID", 0, kMost) % 9000 + step % 9000 * 997) % 9000;
  }

  // torchrun's own store listens on MASTER_PORT, unless it has left that port to the workers.
  int PortBesideTorchrun(const Launcher& launcher, int rank) {
    if (Text("TORCHELASTIC_USE_AGENT_STORE") == "False") return Number("MASTER_PORT", 1, kLastPort);
    const Address store{Host(launcher), Number("MASTER_PORT", 1, kLastPort - 1)};
    return status_.ok() && Has("TORCHELASTIC_USE_AGENT_STORE")
               ? TorchrunPort(store, Text("TORCHELASTIC_RUN_ID"), rank)
               : store.port + 1;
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
    status_.Update(Invalid(name, " must be a number from ", least, " to ", most, ", but is ",
                           Has(name) ? Quoted(Text(name)) : "not set"));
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

std::string DescribeLauncher() {
  Reader reader(ProcessEnvironment);
  const Launcher* launcher = reader.FindLauncher();
  const std::string workers = launcher == nullptr ? "" : ProcessEnvironment(launcher->workers);
  return workers.empty() || workers == "1" ? "" : absl::StrCat(launcher->workers, " is ", workers);
}

absl::StatusOr<Security> SecurityFromEnvironment() {
  Reader reader(ProcessEnvironment);
  Security security = ToSecurity(reader.ReadSecurity());
  GRADWIRE_RETURN_IF_ERROR(reader.status());
  // What a server would refuse is refused here too, where no server may be started.
  GRADWIRE_RETURN_IF_ERROR(
      Annotate(reader.Has("GRADWIRE_TOKEN") ? "GRADWIRE_TOKEN" : "GRADWIRE_TOKEN_FILE",
               CheckSecurity({security.token})));
  return security;
}

}  // namespace gradwire
