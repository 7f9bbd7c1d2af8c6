// Sends SIGUSR1 to its parent or to its own group, and prints how often it then
// gets the signal itself.
#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string_view>

int main(int /*argc*/, char** argv) {
  static std::atomic<int> count = 0;
  signal(SIGUSR1, [](int) { ++count; });
  usleep(200'000);
  kill(std::string_view(argv[1]) == "group" ? 0 : getppid(), SIGUSR1);
  for (int i = 0; i < 50; ++i) usleep(10'000);
  std::printf("%d\n", count.load());
}
