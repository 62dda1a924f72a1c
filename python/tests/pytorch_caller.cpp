// Calls the allocation hook as PyTorch does, with error types shaped like its own, and prints what is thrown.
#include <cstdint>
#include <iostream>
#include <stdexcept>
#include <string>
#include <typeinfo>

struct SourceLocation {
  const char *function, *file;
  std::uint32_t line;
};

static int destroyed;

struct Error : std::exception {
  explicit Error(std::string text) : message(std::move(text)) {}
  ~Error() override { ++destroyed; }
  const char *what() const noexcept override { return message.c_str(); }
  std::string message;
};

struct OutOfMemoryError : Error {};

static void construct(void *error, SourceLocation, std::string message) { new (error) Error(std::move(message)); }

extern "C" void bridge_torch_set_error(decltype(&construct), const std::type_info *);
extern "C" void *bridge_torch_allocate(std::size_t size, int device, void *stream);

static void allocate(std::size_t size, int device) {
  try {
    std::cout << bridge_torch_allocate(size, device, nullptr);
  } catch (const OutOfMemoryError &error) {
    std::cout << "OutOfMemoryError: " << error.what();
  } catch (const std::runtime_error &error) {
    std::cout << "runtime_error: " << error.what();
  }
  std::cout << "\n--\n";
}

int main() {
  constexpr std::size_t tebibyte = std::size_t{1} << 40;
  allocate(tebibyte, 0);
  bridge_torch_set_error(construct, &typeid(OutOfMemoryError));
  allocate(tebibyte, 0);
  std::cout << "destroyed " << destroyed << "\n--\n";
  allocate(512, 7);
}
