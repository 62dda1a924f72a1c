// A second process, which opens this one's blocks and exports blocks of its own. Make it before CUDA starts.
#pragma once

#include <sys/mman.h>

#include "control/machine.hpp"

class Partner {
 public:
  // The pool's own form of handle, and the one in which the preload answers.
  struct Handle {
    bool is_drivers;
    pool_ipc_handle_t own;

    pool_status name(void *block) {
      return is_drivers ? pool_ipc_get_mem_handle(own.driver_handle, block) : pool_ipc_export(&own, block);
    }
    pool_status open(void **block) const {
      return is_drivers ? pool_ipc_open_mem_handle(block, own.driver_handle) : pool_ipc_open(block, &own);
    }
  };

  // The block's address in the partner, or null if it cannot be opened.
  char *open(const Handle &handle) {
    order->handle = handle;
    return reinterpret_cast<char *>(process.run([] {
      void *block = nullptr;
      const pool_status status = order->handle.open(&block);
      CHECK_EQ(status == POOL_SUCCESS, block != nullptr);
      return long(block);
    }));
  }

  bool finds(void *address, int value) {
    order->address = address, order->number = value;
    return process.run([] { return holds(order->address, order->number, 1); });
  }

  void close(void *address) {
    order->address = address;
    process.run([] { OK(pool_ipc_close(order->address)); });
  }

  // The block begins with the byte `stamp`, and is never freed.
  static constexpr int stamp = 42;
  Handle offer(size_t size, bool on_pages, bool is_drivers) {
    order->handle = {is_drivers, {}}, order->number = size, order->on_pages = on_pages;
    process.run([] {
      void *block = allocate(request(POOL_KIND_DEVICE, order->number, order->on_pages ? POOL_STREAM_ORDERED : 0));
      fill(block, stamp, 1);
      synchronize();
      OK(order->handle.name(block));
    });
    return order->handle;
  }

 private:
  struct Order {
    Handle handle;
    void *address;
    size_t number;
    bool on_pages;
  };
  static inline Order *const order =
      static_cast<Order *>(mmap(nullptr, sizeof(Order), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

 public:
  Process process{{"CUDAPOOL_CONTROL=0", "CUDAPOOL_DEBUG=0", "CUDAPOOL_DISABLE=0", "CUDAPOOL_EXCLUSIVE=0",
                   "CUDAPOOL_SIM_MEMORY=80G"}};
};
