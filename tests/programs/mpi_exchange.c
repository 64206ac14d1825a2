// Ranks pass messages of many sizes round a ring, sum an array and put into each other's windows. Every byte
// is checked. fixtures.py compiles it with mpicc.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { largest = 4 << 20, terms = 50000, window_size = 100000 };

static unsigned char sent[largest], received[largest];
static long addends[terms], sums[terms];

static unsigned char pattern(int rank, int size, int place) {
  return rank * 101 + size + place * 7 + place / 251;
}

static void fill(int rank, int size) {
  for (int place = 0; place < size; ++place) sent[place] = pattern(rank, size, place);
}

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "wrong data in %s\n", what);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

int main(int argc, char** argv) {
  int rank = 0, ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

  for (int size = 1; size <= largest; size *= 4) {
    fill(rank, size);
    MPI_Sendrecv(sent, size, MPI_BYTE, next, 0, received, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int place = 0; place < size; ++place)
      expect(received[place] == pattern(previous, size, place), "a message");
  }

  for (long term = 0; term < terms; ++term) addends[term] = term * (rank + 1);
  MPI_Allreduce(addends, sums, terms, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
  for (long term = 0; term < terms; ++term) expect(sums[term] == term * ranks * (ranks + 1) / 2, "a sum");

  MPI_Win window;
  MPI_Win_create(received, window_size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
  fill(rank, window_size);
  MPI_Win_fence(0, window);
  MPI_Put(sent, window_size, MPI_BYTE, next, 0, window_size, MPI_BYTE, window);
  MPI_Win_fence(0, window);
  for (int place = 0; place < window_size; ++place)
    expect(received[place] == pattern(previous, window_size, place), "a window");
  MPI_Win_free(&window);

  printf("rank %d of %d checked its data\n", rank, ranks);
  MPI_Finalize();
  return EXIT_SUCCESS;
}
