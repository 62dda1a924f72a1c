// Sends mutated requests to a pooled process: `test_stress fuzzed_requests_harm_nobody [REQUESTS [SEED]]`.
#include <fcntl.h>

#include <algorithm>

#include "control/callers.hpp"
#include "fuzzing.hpp"

namespace {

std::string valid_request(Dice &dice, const std::string &card) {
  if (dice.one_in(8)) return dice.pick({"reading", "snapshot", "trim"});
  if (dice.one_in(8)) return dice.pick({"holding ", "give-way ", "leave "}) + card;
  const std::string name = dice.pick({"LIMIT", "CACHE_LIMIT", "CACHE_BLOCKS", "PINNED_LIMIT", "SYSTEM_CACHE_LIMIT",
                                      "SPILL", "SLACK", "IDLE", "BACKING", "FREE", "EXCLUSIVE_RATIO", "ZERO"});
  return "set " + name + "=" +
         dice.pick({"0", "1", "8G", "1.5 GiB", "3%", "1e308", "-1", "nan", "none", "auto", "pages", "fence", "1h30m",
                    "1ms", "18446744073709551615", "99999999999999999999h", "16777215T"});
}

std::string mutated(Dice &dice, std::string request) {
  if (dice.one_in(2)) mutate(dice, request.data(), request.size());
  if (dice.one_in(8)) request.resize(dice.below(request.size()));
  if (dice.one_in(4))
    request.insert(dice.below(request.size() + 1), dice.size(14) / 16, dice.pick({'9', '0', ' ', '.'}));
  if (dice.one_in(50)) request.resize(8190 + dice.below(5), request.empty() ? ' ' : request.back());
  return request;
}

// These name files, or take the socket away.
bool reaches_outside(std::string request) {
  std::transform(request.begin(), request.end(), request.begin(), [](unsigned char it) { return toupper(it); });
  return request.find("TRACE") != std::string::npos || request.find("CONTROL") != std::string::npos;
}

}  // namespace

CASE(fuzzed_requests_harm_nobody, "sim native recent") {
  Machine machine;
  Process process({"CUDAPOOL_CONTROL=1"});
  process.run([] { give(take(MiB)); });
  const std::string path = machine.socket_of(process.pid);
  std::string card;
  for (const std::string &file : machine.files())
    if (const size_t at = file.find("GPU-"); at != std::string::npos) card = file.substr(at);
  CHECK(!card.empty());

  Dice dice(number_argument(1, test_round()));
  const int nothing = open("/dev/null", O_RDONLY);
  uint64_t answered = 0, refused = 0;
  check_survives(process, [&] {
    for (uint64_t count = number_argument(0, 4000) / 2; count > 0; count--) {
      const std::string request = mutated(dice, valid_request(dice, card));
      if (reaches_outside(request)) continue;
      const int end = connect_to(path);
      CHECK_GE(end, 0);
      send_with(end, request, nothing, dice.one_in(4) ? dice.below(9) : 0);
      if (dice.one_in(20)) {
        close(end);
        continue;
      }
      const std::string reply = reply_on(end);
      if (reply.find("ok ") == 0)
        answered++;
      else if (reply.find("refused ") == 0 && reply != "refused it is exiting")
        refused++;
      else
        fail(__FILE__, __LINE__, "\"%.200s\" got \"%s\"", request.c_str(), reply.c_str());
      // The program must get on with whatever options it now has.
      if (!dice.one_in(10)) continue;
      process.run([] {
        void *block;
        const int status = try_take(&block, 3 * MiB);
        CHECK(status == out_of_memory || (status == 0 && try_give(block) == 0));
      });
    }
  });
  printf("%lu requests were answered, and %lu refused\n", answered, refused);
  CHECK(answered > 0 && refused > 0);
}
