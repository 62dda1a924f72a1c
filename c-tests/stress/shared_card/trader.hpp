// Exports blocks to one process and imports them from another. It never waits for either.
#pragma once

#include "stamps.hpp"

// It lies in memory that the two processes share.
struct Mailbox {
  enum State { empty, offered, opened };
  std::atomic<State> state{empty};
  cu::IpcHandle drivers_handle;
  pool_ipc_handle_t pools_handle;
  Stamped block;
};

inline std::atomic<uint64_t> blocks_imported{0};

class Trader {
 public:
  Trader(uint32_t seed, Mailbox &inbox, Mailbox &outbox) : dice(seed), inbox(inbox), outbox(outbox) {}

  // The exporter frees a block once it is open, so the importer's later samples show whether it was used again.
  void step() {
    if (outbox.state == Mailbox::opened) withdraw();
    if (outbox.state == Mailbox::empty) offer();
    if (imported.address) check_import();
    if (imported.address && dice.one_in(3)) close_import();
    if (!imported.address && inbox.state == Mailbox::offered) open_import();
  }

  // No other trader may take a step from now on.
  void finish() {
    if (imported.address) close_import();
    if (outbox.state != Mailbox::empty) withdraw();
    OK(cu::StreamDestroy(stream));
  }

 private:
  void offer() {
    // The driver exports no stream-ordered block, so neither does the preload.
    outbox.block = new_stamped(dice.size(23), stream, !preloaded() && dice.one_in(2));
    if (!outbox.block.address) return;
    OK(cu::StreamSynchronize(stream));
    OK(preloaded() ? cu::IpcGetMemHandle(&outbox.drivers_handle, outbox.block.address)
                   : pool_ipc_export(&outbox.pools_handle, outbox.block.address));
    outbox.state = Mailbox::offered;
  }

  void withdraw() {
    give(outbox.block.address);
    outbox.state = Mailbox::empty;
  }

  void open_import() {
    constexpr unsigned lazy_peer_access = 1;
    imported = inbox.block;
    OK(preloaded() ? cu::IpcOpenMemHandle(&imported.address, inbox.drivers_handle, lazy_peer_access)
                   : pool_ipc_open(&imported.address, &inbox.pools_handle));
    check_import();
    inbox.state = Mailbox::opened;
    blocks_imported++;
  }

  void check_import() {
    samples.take_from(imported, stream, dice);
    samples.check(stream);
    samples.forget();
  }

  void close_import() {
    OK(preloaded() ? cu::IpcCloseMemHandle(imported.address) : pool_ipc_close(imported.address));
    imported = {};
  }

  Dice dice;
  Mailbox &inbox, &outbox;
  const cu::Stream stream = new_stream();
  Samples samples;
  Stamped imported = {};
};
