#include "cc/rpc/environment.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <map>
#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/string_view.h"
#include "cc/rpc/address.h"
#include "cc/testing/status_matchers.h"

namespace gradwire {
namespace {

using testing::IsInvalid;

absl::StatusOr<proto::ClusterSpec> Read(const std::string& assignments) {
  std::map<std::string, std::string> variables;
  for (const absl::string_view each : absl::StrSplit(assignments, ' ', absl::SkipEmpty()))
    variables.insert(absl::StrSplit(each, absl::MaxSplits('=', 1)));
  return ClusterSpecFromEnvironment([&](const char* name) { return variables[name]; });
}

std::string Place(const std::string& assignments) {
  const proto::ClusterSpec spec = Read(assignments).value();
  return absl::StrCat(spec.rank(), "/", spec.workers(), " local ", spec.local_rank(), " at ",
                      spec.address(), absl::StrJoin(spec.servers(), "+"));
}

TEST(EnvironmentTest, AFileServerNeedsNoLauncher) {
  EXPECT_EQ(Read("GRADWIRE_FILES=store:29500")->file_server(), "store:29500");
  EXPECT_THAT(Read("GRADWIRE_FILES=/data"), IsInvalid("GRADWIRE_FILES"));
}

TEST(EnvironmentTest, WithNoLauncherAWorkerIsAlone) {
  EXPECT_EQ(Place(""), "0/1 local 0 at ");
  EXPECT_EQ(Place("RANK=0 WORLD_SIZE=1"), "0/1 local 0 at ");
  EXPECT_EQ(Place("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=5"),
            "0/1 local 0 at ");
}

TEST(EnvironmentTest, UnderstandsEachLauncher) {
  const std::string plain = "RANK=2 WORLD_SIZE=4 MASTER_ADDR=job-0.ns MASTER_PORT=2345 ";
  EXPECT_EQ(Place(plain + "GRADWIRE_PORT=tcp://10.0.0.1:80"), "2/4 local 0 at job-0.ns:2345");
  EXPECT_EQ(Place(plain + "GRADWIRE_PORT=7"), "2/4 local 0 at job-0.ns:7");
  EXPECT_EQ(Place(plain + "TORCHELASTIC_RUN_ID=none LOCAL_RANK=1 LOCAL_WORLD_SIZE=2"),
            "2/4 local 1 at job-0.ns:2346");
  EXPECT_EQ(Place(plain + "LOCAL_RANK=2 LOCAL_WORLD_SIZE=4"), "2/4 local 2 at 127.0.0.1:2345");
  EXPECT_EQ(Place(plain + "SLURM_PROCID=1 SLURM_NTASKS=2"), "2/4 local 0 at job-0.ns:2345");
  EXPECT_EQ(Place("RANK=1 WORLD_SIZE=2 MASTER_ADDR=fd00::1"), "1/2 local 0 at [fd00::1]:29500");
  EXPECT_EQ(Place("RANK=1 WORLD_SIZE=2 GRADWIRE_SERVERS=a:1,b:2,"), "1/2 local 0 at a:1+b:2");

  const std::string mpi =
      "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 ";
  EXPECT_EQ(Place(mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=4"), "3/4 local 1 at 127.0.0.1:29500");
  EXPECT_EQ(Place(mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=2 MASTER_ADDR=h"), "3/4 local 1 at h:29500");

  const std::string slurm =
      "SLURM_PROCID=5 SLURM_NTASKS=16 SLURM_LOCALID=1 SLURM_JOB_ID=9007 "
      "SLURM_JOB_NODELIST=a[1-2]b[07,09],c ";
  EXPECT_EQ(Place(slurm), "5/16 local 1 at a1b07:20007");
  EXPECT_EQ(Place(slurm + "ENVIRONMENT=BATCH SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 "
                          "SLURM_STEP_TASKS_PER_NODE=4(x2) SLURM_STEP_NODELIST=gpu-x,gpu-[03-05]"),
            "5/8 local 1 at gpu-x:20007");
  EXPECT_EQ(Place(slurm + "SLURM_STEP_ID=1"), "5/16 local 1 at a1b07:21004");
  EXPECT_THAT(Read(mpi + "OMPI_COMM_WORLD_LOCAL_SIZE=2 SLURM_STEP_NODELIST=n2"),
              IsInvalid("MASTER_ADDR is not"));
}

TEST(EnvironmentTest, MpichsRanksAreItsOwnEvenWhereTheyShareASlurmTask) {
  const std::string mpich = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 ";
  EXPECT_EQ(Place(mpich + "MPI_LOCALNRANKS=4"), "3/4 local 1 at 127.0.0.1:29500");
  const std::string slurm =
      "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=1 SLURM_STEP_NODELIST=n[1-2] ";
  EXPECT_EQ(Place(slurm + mpich + "MPI_LOCALNRANKS=2 MASTER_ADDR=h"), "3/4 local 1 at h:20007");
  EXPECT_THAT(Read(slurm + mpich + "MPI_LOCALNRANKS=2"), IsInvalid("MASTER_ADDR is not"));
  // As with mpiexec -pmi-port.
  const std::string port = "PMI_ID=3 MPI_LOCALRANKID=3 MPI_LOCALNRANKS=4 ";
  EXPECT_THAT(Read(slurm + port), IsInvalid("PMI_ID is set, but WORLD_SIZE is not"));
  EXPECT_EQ(Place(port + "WORLD_SIZE=4"), "3/4 local 3 at 127.0.0.1:29500");
  // As with srun --mpi=pmi2 or pmix.
  EXPECT_EQ(Place(slurm + "PMI_RANK=1 PMI_SIZE=2 PMIX_RANK=1"), "1/2 local 0 at n1:21004");
  EXPECT_EQ(Place("PMI_RANK=1 PMI_SIZE=2 MASTER_ADDR=h"), "1/2 local 0 at h:29500");
  EXPECT_THAT(Read("PMIX_RANK=1"), IsInvalid("PMIX_RANK is set, but WORLD_SIZE is not"));
}

TEST(EnvironmentTest, JoinsThePodsOfKubeflowAndOfAnIndexedJob) {
  const std::string kubeflow =
      "PET_NNODES=3 PET_NPROC_PER_NODE=auto PET_NODE_RANK=2 JOB_COMPLETION_INDEX=2 "
      "PET_MASTER_ADDR=a-node-0-0.a PET_MASTER_PORT=29400 ";
  EXPECT_EQ(Place(kubeflow), "2/3 local 0 at a-node-0-0.a:29400");
  EXPECT_EQ(Place(kubeflow + "RANK=5 WORLD_SIZE=6 MASTER_ADDR=h"), "5/6 local 0 at h:29500");
  EXPECT_THAT(Read("PET_NNODES=2"), IsInvalid("PET_NNODES is set, but PET_NODE_RANK is not"));
  EXPECT_THAT(Read("PET_NNODES=2 PET_NODE_RANK=0"), IsInvalid("PET_MASTER_ADDR is not"));

  EXPECT_EQ(Place("JOB_COMPLETION_INDEX=1 WORLD_SIZE=2 MASTER_ADDR=j-0.j"),
            "1/2 local 0 at j-0.j:29500");
  EXPECT_THAT(Read("JOB_COMPLETION_INDEX=0"),
              IsInvalid("JOB_COMPLETION_INDEX is set, but WORLD_SIZE is not"));
  EXPECT_THAT(Read("JOB_COMPLETION_INDEX=1 WORLD_SIZE=2"), IsInvalid("MASTER_ADDR is not"));
  EXPECT_EQ(Place("JOB_COMPLETION_INDEX=5 WORLD_SIZE=1"), "0/1 local 0 at ");
}

TEST(EnvironmentTest, NamesAJobOnlyByWhatAllItsWorkersShare) {
  const auto name = [](const std::string& assignments) {
    return Read(assignments + " GRADWIRE_SERVERS=h:1").value().job_name();
  };
  const std::string plain = "RANK=0 WORLD_SIZE=2 ";
  const std::string slurm = "SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=1 ";
  EXPECT_EQ(name("GRADWIRE_JOB=mine"), "mine");
  EXPECT_EQ(name(slurm + "GRADWIRE_JOB=mine"), "mine");
  EXPECT_EQ(name(slurm), "slurm-7.1");
  EXPECT_EQ(name(slurm + plain + "TORCHELASTIC_RUN_ID=abc"), "torchrun-abc");
  EXPECT_EQ(name(slurm + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=n@1"),
            "mpi-n@1");
  EXPECT_EQ(name("PET_NNODES=2 PET_NODE_RANK=0 PET_MASTER_ADDR=a-0.a"), "kubeflow-a-0.a");
  // Each of these workers may be a Slurm job of its own.
  EXPECT_EQ(name(slurm + plain), "");
  EXPECT_EQ(name(slurm + plain + "TORCHELASTIC_RUN_ID=none"), "");
  EXPECT_EQ(name(slurm + "SLURM_HET_SIZE=2"), "");
}

TEST(EnvironmentTest, TorchrunsWorkersAgreeOnAnotherPortIfTheUsualOneIsTaken) {
  // Binds `port`, or any, and listens, as another program would.
  const auto take = [](int port) {
    absl::StatusOr<BoundSocket> socket = BoundSocket::At({"127.0.0.1", port});
    if (socket.ok()) listen(socket->descriptor(), 1);
    return socket;
  };
  const BoundSocket listener = take(0).value();
  c10d::TCPStoreOptions options;
  options.port = listener.port();
  options.isServer = true;
  options.useLibUV = false;
  options.masterListenFd = dup(listener.descriptor());
  const c10d::TCPStore agent("127.0.0.1", options);
  const auto port = [&](int rank, const std::string& run) {
    const std::string variables = absl::StrCat(
        "RANK=", rank, " WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=", options.port,
        " TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RUN_ID=", run);
    return Address::Parse(Read(variables).value().address()).value().port;
  };
  const int usual = options.port + 1;
  if (take(usual).ok()) {
    EXPECT_EQ(port(0, "first"), usual);
  }

  const absl::StatusOr<BoundSocket> stranger = take(usual);
  std::future<int> early = std::async(std::launch::async, port, 1, "second");
  const int chosen = port(0, "second");
  EXPECT_NE(chosen, usual);
  EXPECT_EQ(early.get(), chosen);
  const absl::StatusOr<BoundSocket> worker = take(chosen);
  EXPECT_OK(worker);
  EXPECT_EQ(port(0, "second"), chosen);
}

TEST(EnvironmentTest, NamesWhatIsMissingOrWrong) {
  EXPECT_THAT(Read("RANK=1"),
              IsInvalid("WORLD_SIZE must be a number from 1 to 65536, but is not set"));
  EXPECT_THAT(Read("WORLD_SIZE=2"), IsInvalid("RANK is not"));
  EXPECT_THAT(Read("RANK=2 WORLD_SIZE=2"),
              IsInvalid("RANK must be a number from 0 to 1, but is \"2\""));
  EXPECT_THAT(Read("RANK=1 WORLD_SIZE=2"), IsInvalid("MASTER_ADDR is not"));
  EXPECT_THAT(Read("RANK=1 WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=x"), IsInvalid("MASTER_PORT"));
  EXPECT_THAT(Read("RANK=1 WORLD_SIZE=2 MASTER_ADDR=h:80"), IsInvalid("MASTER_ADDR"));
  EXPECT_THAT(Read("GRADWIRE_SERVERS=h"), IsInvalid("GRADWIRE_SERVERS: \"h\" is not an address"));
  EXPECT_THAT(Read("GRADWIRE_INSECURE=maybe"), IsInvalid("true or false"));
  EXPECT_THAT(Read("GRADWIRE_TOKEN=\xFF"), IsInvalid("GRADWIRE_TOKEN is not UTF-8"));
  EXPECT_THAT(Read("GRADWIRE_TOKEN_FILE=/dev/null"), IsInvalid("is empty"));
  EXPECT_THAT(Read("GRADWIRE_TOKEN_FILE=/dev/zero"), IsInvalid("larger than"));
}

TEST(EnvironmentTest, ATokenFileMayComeFromAnyEditor) {
  const std::string path = ::testing::TempDir() + "/token";
  std::ofstream(path) << "\xEF\xBB\xBFsecret\r\n";
  EXPECT_EQ(Read("GRADWIRE_TOKEN_FILE=" + path).value().security().token(), "secret");
}

TEST(AddressTest, ReadsHostsAndPorts) {
  for (const char* good : {"a-b.c:1", "10.0.0.1:65535", "[::1]:0"})
    EXPECT_EQ(Address::Parse(good).value().ToString(), good);
  for (const char* bad :
       {"", "h", ":1", "h:", "h:65536", "h:-1", "::1:5", "http://h:1", "unix:/x:1", "a b:1"}) {
    EXPECT_THAT(Address::Parse(bad), IsInvalid("is not an address")) << bad;
  }
}

}  // namespace

}  // namespace gradwire
