// The direct data path of mlx5 cards: inline calls that write the queue entries of RC and DC, ring the
// doorbell and read the completions, with no lock and no call into libmlx5. No physical card has run it.
//
//     const auto cq = mlx5::create_direct_cq(context);
//     const mlx5::DirectQp qp(pd.create_qp({.send_cq = cq, .recv_cq = cq}));
//     qp.connect(peer);
//     qp.post_write(local, remote, {.id = 7});
//     for (const Completion& completion : cq.poll()) completion.check();
#pragma once

#include "verbsmith/mlx5/direct/completion_queue.hpp"
#include "verbsmith/mlx5/direct/queue_pair.hpp"
#include "verbsmith/mlx5/direct/shared_receive_queue.hpp"
