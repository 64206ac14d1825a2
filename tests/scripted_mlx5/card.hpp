// What a test can make the scripted card do, and ask it. The card moves no data. A queue is named by the
// number of its QP or work queue. These have C linkage, so that Python can call them too.
#pragma once

#include <cstdint>

extern "C" {

/// Each completes the queue's oldest request, which must fit one 64-byte block of a send queue.
void scripted_complete_send(std::uint32_t queue);
void scripted_flush_send(std::uint32_t queue);
/// If the QP scatters to its CQ, up to 32 bytes arrive in the entry, and libmlx5 copies them.
void scripted_complete_receive(std::uint32_t queue, std::uint32_t length);

/// Fills the CQ entries that the provider has handed back with rubbish, as later completions would.
void scripted_reuse_entries(std::uint32_t queue);

/// How many 64-byte blocks of requests the doorbell of the send queue has announced.
std::uint32_t scripted_blocks_sent(std::uint32_t queue);
bool scripted_scatters_to_cq(std::uint32_t queue);
}
