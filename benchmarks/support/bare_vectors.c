// The least that adding vectors must do, if each is stored once and an episode's last one is set aside.
//
// It writes obs to a ring, compares it with what each environment left off with, and keeps next_obs
// in place of that. It has no links, ids, locks or checks of its arguments.

#include <stdint.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

enum { PART = 16 << 10 };  // so many bytes of obs stay in the nearest cache while they are used twice

typedef struct {
    uint8_t *obs, *next_obs, *action, *reward, *terminated;
} Columns;

// Spares the processor from first fetching what it overwrites.
static void copy_past_cache(uint8_t *to, const uint8_t *from, size_t size) {
#ifdef __AVX2__
    size_t head = -(uintptr_t)to % 64, at = head < size ? head : size;
    for (memcpy(to, from, at); at + 32 <= size; at += 32)
        _mm256_stream_si256((__m256i *)(to + at), _mm256_loadu_si256((const __m256i *)(from + at)));
    to += at, from += at, size -= at;
#endif
    memcpy(to, from, size);
}

// The ring's next_obs has a row for each environment, and then one for the last episode that each has ended.
void add(const Columns *ring, const Columns *steps, size_t slot, size_t envs, size_t size, size_t action_size) {
    for (size_t first = 0, most = PART / size + 1; first < envs; first += most) {
        size_t start = first * size, bytes = (most < envs - first ? most : envs - first) * size;
        uint8_t *tails = ring->next_obs + start, *obs = steps->obs + start;
        copy_past_cache(ring->obs + slot * size + start, obs, bytes);
        if (memcmp(tails, obs, bytes)) {
            for (size_t at = 0; at < bytes; at += size)
                if (memcmp(tails + at, obs + at, size)) memcpy(tails + envs * size + at, tails + at, size);
        }
        memcpy(tails, steps->next_obs + start, bytes);
    }
    copy_past_cache(ring->action + slot * action_size, steps->action, envs * action_size);
    memcpy(ring->reward + slot * sizeof(float), steps->reward, envs * sizeof(float));
    memcpy(ring->terminated + slot, steps->terminated, envs);
}
