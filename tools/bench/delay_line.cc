// delay_line MILLISECONDS NAME NAME makes two network devices, and passes each one's packets to the
// other after that time. Many kernels lack netem. It answers with a line once the devices exist.

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <deque>
#include <iostream>
#include <string>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

// TCP hands over up to 64 KiB at a time, which leaves the cores to the workers.
int OpenDevice(const std::string& name) {
  ifreq request = {};
  request.ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR;
  name.copy(request.ifr_name, IFNAMSIZ - 1);
  const int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
  const bool works = ioctl(device, TUNSETIFF, &request) == 0 &&
                     ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) == 0;
  return works ? device : -1;
}

struct Packet {
  Clock::time_point due;
  int to;
  std::string bytes;
};

[[noreturn]] void Carry(std::array<pollfd, 2> ends, Clock::duration delay) {
  std::deque<Packet> packets;
  std::vector<char> buffer(1 << 17);
  for (;;) {
    const std::chrono::nanoseconds pause =
        packets.empty() ? std::chrono::seconds(1)
                        : std::max(packets.front().due - Clock::now(), Clock::duration());
    const timespec longest = {pause.count() / 1'000'000'000, pause.count() % 1'000'000'000};
    ppoll(ends.data(), ends.size(), &longest, nullptr);
    for (const int end : {0, 1}) {
      for (ssize_t size = 0; (size = read(ends[end].fd, buffer.data(), buffer.size())) > 0;)
        packets.push_back(
            {Clock::now() + delay, ends[1 - end].fd, std::string(buffer.data(), size)});
    }
    for (; !packets.empty() && packets.front().due <= Clock::now(); packets.pop_front()) {
      const Packet& packet = packets.front();
      // A device that is down loses it.
      [[maybe_unused]] const ssize_t sent =
          write(packet.to, packet.bytes.data(), packet.bytes.size());
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::array<pollfd, 2> ends = {
      {{OpenDevice(argv[2]), POLLIN}, {OpenDevice(argv[3]), POLLIN}}};
  if (ends[0].fd < 0 || ends[1].fd < 0) {
    std::perror("delay_line needs /dev/net/tun");
    return 1;
  }
  std::cout << "0\n" << std::flush;
  Carry(ends, std::chrono::milliseconds(std::stoi(argv[1])));
}
