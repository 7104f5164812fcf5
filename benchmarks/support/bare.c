// The least that a buffer of Atari stacks must do if it stores each frame once and is never wrong.
//
// It compares obs with the frames that its environment left off with, and next_obs with obs, and
// copies the frames that are new. It has no hashes, counts, locks or checks of its arguments.

#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FRAME = 84 * 84, DEPTH = 4, LINE = 64, FAN = 8, MOST_LEVELS = 12, MOST_DRAWS = 1024 };

typedef struct {
    int32_t frames[2 * DEPTH];  // those of obs, and then those of next_obs
    int64_t action;
    float reward;
    bool terminated;
} Row;

// Each environment has a ring of frames to itself, so that threads need not agree on anything.
typedef struct {
    _Alignas(LINE) int32_t last[DEPTH];
    int32_t written;
} Stream;

typedef struct {
    uint8_t *obs, *next_obs;
    int64_t *action;
    float *reward;
    bool *terminated;
    int64_t *ids;
    float *weights;
} Columns;

typedef struct Buffer Buffer;
typedef void Task(Buffer *, int item);

struct Buffer {
    uint8_t *frames;
    Row *rows;
    Stream *streams;
    int64_t capacity, head, ring;
    int envs, helpers, levels;
    double *sums[MOST_LEVELS], highest;  // the leaves come first. Without priorities, there are no levels.
    uint64_t random;

    Columns call;
    int strip, listed;
    int32_t wanted[2 * DEPTH * MOST_DRAWS + 1];
    uint8_t *places[2 * DEPTH * MOST_DRAWS];

    // Helpers sleep between calls, as they must if they are to leave the cores to a learner.
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int64_t jobs;
    Task *task;
    int items;
    _Alignas(LINE) atomic_int unbegun, unfinished;
};

static void work(Buffer *b) {
    for (int left; (left = b->unbegun--) > 0; b->unfinished--) b->task(b, b->items - left);
}

static void *help(void *buffer) {
    Buffer *b = buffer;
    for (int64_t seen = 0;; work(b)) {
        pthread_mutex_lock(&b->lock);
        while (b->jobs == seen) pthread_cond_wait(&b->wake, &b->lock);
        seen = b->jobs;
        pthread_mutex_unlock(&b->lock);
    }
    return NULL;
}

static void wake_helpers(Buffer *b) {
    pthread_mutex_lock(&b->lock);
    b->jobs++;
    pthread_mutex_unlock(&b->lock);
    pthread_cond_broadcast(&b->wake);
}

static void run(Buffer *b, Task *task, int items) {
    b->task = task, b->items = items, b->unfinished = items, b->unbegun = items;
    if (b->helpers && items > 1) wake_helpers(b);
    for (work(b); b->unfinished;) continue;
}

static uint8_t *frame(Buffer *b, int64_t number) { return b->frames + number * FRAME; }

// Vectors of 32 bytes measured faster than those of 64, and than memcpy.
typedef uint64_t Vector __attribute__((vector_size(32), aligned(1), may_alias));
enum { BLOCK = 4 * sizeof(Vector), BULK = FRAME / BLOCK * BLOCK };

// Copies a frame, and meanwhile fetches the one that comes next.
static void copy(uint8_t *to, const uint8_t *from, const uint8_t *next) {
    for (int at = 0; at < BULK; at += BLOCK) {
        __builtin_prefetch(next + at, 0, 2);
        __builtin_prefetch(next + at + LINE, 0, 2);
        const Vector *source = (const Vector *)(from + at);
        Vector *target = (Vector *)(to + at), a = source[0], b = source[1], c = source[2], d = source[3];
        target[0] = a, target[1] = b, target[2] = c, target[3] = d;
    }
    memcpy(to + BULK, from + BULK, FRAME - BULK);
}

// Whether a held frame equals two others. One pass over all three keeps the most loads in flight.
static bool equal(const uint8_t *held, const uint8_t *a, const uint8_t *b) {
    Vector differ = {0};
    for (int at = 0; at < BULK; at += sizeof(Vector)) {
        Vector own = *(const Vector *)(held + at);
        differ |= (own ^ *(const Vector *)(a + at)) | (own ^ *(const Vector *)(b + at));
    }
    return !(differ[0] | differ[1] | differ[2] | differ[3]) && !memcmp(held + BULK, a + BULK, FRAME - BULK) &&
           !memcmp(held + BULK, b + BULK, FRAME - BULK);
}

static int32_t store(Buffer *b, int env, const uint8_t *value) {
    int32_t number = env * b->ring + b->streams[env].written++ % b->ring;
    copy(frame(b, number), value, value);
    return number;
}

static int32_t share(Buffer *b, int env, int32_t held, const uint8_t *value) {
    return memcmp(frame(b, held), value, FRAME) ? store(b, env, value) : held;
}

static void add_step(Buffer *b, int env) {
    const uint8_t *obs = b->call.obs + env * DEPTH * FRAME, *next = b->call.next_obs + env * DEPTH * FRAME;
    Row *row = &b->rows[(b->head + env) % b->capacity];
    int32_t *last = b->streams[env].last, *before = row->frames, *after = row->frames + DEPTH;
    if (!b->streams[env].written) last[0] = last[1] = last[2] = last[3] = store(b, env, obs);
    before[0] = share(b, env, last[0], obs);
    for (int i = 1; i < DEPTH; i++) {
        if (equal(frame(b, last[i]), obs + i * FRAME, next + (i - 1) * FRAME)) {
            before[i] = after[i - 1] = last[i];
        } else {
            before[i] = share(b, env, last[i], obs + i * FRAME);
            after[i - 1] = share(b, env, before[i], next + (i - 1) * FRAME);
        }
    }
    after[DEPTH - 1] = store(b, env, next + (DEPTH - 1) * FRAME);
    memcpy(last, after, DEPTH * sizeof *last);
    row->action = b->call.action[env], row->reward = b->call.reward[env];
    row->terminated = b->call.terminated[env];
}

static void set_priority(Buffer *b, int64_t node, double priority) {
    b->sums[0][node] = priority;
    for (int level = 1; level < b->levels; level++) {
        const double *x = &b->sums[level - 1][(node /= FAN) * FAN];
        b->sums[level][node] = ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
    }
}

// Adds a step from each environment.
void add(Buffer *b, const Columns *steps) {
    b->call = *steps;
    run(b, add_step, b->envs);
    for (int env = 0; env < b->envs; env++) {
        if (b->levels) set_priority(b, b->head, b->highest);
        b->head = (b->head + 1) % b->capacity;
    }
}

static double uniform(Buffer *b) {
    b->random = b->random * 6364136223846793005u + 1442695040888963407u;
    return (b->random >> 11) * 0x1p-53;
}

// All the draws go down the tree together, so that their cache misses overlap.
static void draw(Buffer *b, int64_t *ids, int count) {
    double masses[MOST_DRAWS];
    for (int i = 0; i < count; i++) {
        masses[i] = uniform(b) * (b->levels ? b->sums[b->levels - 1][0] : b->capacity);
        ids[i] = b->levels ? 0 : masses[i];
    }
    for (int level = b->levels - 2; level >= 0; level--) {
        for (int i = 0; i < count; i++) {
            const double *children = &b->sums[level][ids[i] * FAN];
            double sum = 0, passed = 0;
            int child = 0;
            for (int k = 0; k < FAN - 1; k++) {
                bool beyond = (sum += children[k]) <= masses[i];
                child += beyond, passed = beyond ? sum : passed;
            }
            masses[i] -= passed, ids[i] = ids[i] * FAN + child;
            __builtin_prefetch(level ? (void *)&b->sums[level - 1][ids[i] * FAN] : &b->rows[ids[i]]);
        }
    }
}

enum { SHARE = 16 };  // the frames that a thread copies at a time

static void copy_share(Buffer *b, int item) {
    for (int at = item * SHARE; at < (item + 1) * SHARE && at < b->listed; at++)
        copy(b->places[at], frame(b, b->wanted[at]), frame(b, b->wanted[at + 1]));
}

static void list(Buffer *b, uint8_t *place, int32_t number) {
    b->places[b->listed] = place, b->wanted[b->listed++] = number;
}

// Draws from a full buffer. If next_obs starts one frame after obs, a step's five frames are copied
// once, and the result is false unless every step slides like that.
bool sample(Buffer *b, const Columns *out, int count, float beta) {
    bool overlap = out->next_obs == out->obs + FRAME, slides = true;
    int stride = (DEPTH + overlap) * FRAME;
    double least = INFINITY;
    draw(b, out->ids, count);
    b->listed = 0;
    for (int i = 0; i < count; i++) {
        const Row *row = &b->rows[out->ids[i]];
        const int32_t *after = row->frames + DEPTH;
        slides &= !overlap || !memcmp(row->frames + 1, after, (DEPTH - 1) * sizeof *after);
        for (int k = 0; k < DEPTH; k++) {
            // Each frame of next_obs follows its twin in obs, which has just brought it into the cache.
            list(b, out->obs + i * stride + k * FRAME, row->frames[k]);
            if (k && !overlap) list(b, out->next_obs + i * stride + (k - 1) * FRAME, after[k - 1]);
        }
        list(b, out->next_obs + i * stride + (DEPTH - 1) * FRAME, after[DEPTH - 1]);
        out->action[i] = row->action, out->reward[i] = row->reward, out->terminated[i] = row->terminated;
        if (b->levels) least = fmin(least, b->sums[0][out->ids[i]]);
    }
    for (int i = 0; i < count && b->levels; i++) out->weights[i] = powf(least / b->sums[0][out->ids[i]], beta);
    run(b, copy_share, (b->listed + SHARE - 1) / SHARE);
    return slides;
}

void update(Buffer *b, const int64_t *ids, const float *errors, int count, float alpha) {
    for (int i = 0; i < count; i++) {
        double priority = powf(fabsf(errors[i]) + 1e-6f, alpha);
        b->highest = fmax(b->highest, priority);
        set_priority(b, ids[i], priority);
    }
}

static void *zeros(size_t size) {
    size = (size + LINE - 1) / LINE * LINE;
    return memset(aligned_alloc(LINE, size), 0, size);
}

// `frames` has room for a ring of so many for each environment. The buffer lasts as long as the process.
Buffer *create(uint8_t *frames, int ring, int capacity, int envs, bool prioritized, int threads) {
    Buffer *b = zeros(sizeof *b);
    b->frames = frames, b->ring = ring, b->capacity = capacity, b->envs = envs, b->highest = 1;
    b->rows = zeros(capacity * sizeof *b->rows), b->streams = zeros(envs * sizeof *b->streams);
    for (int nodes = capacity; prioritized; nodes = (nodes + FAN - 1) / FAN) {
        b->sums[b->levels++] = zeros((nodes + FAN) * sizeof(double));
        prioritized = nodes > 1;
    }
    pthread_mutex_init(&b->lock, NULL);
    pthread_cond_init(&b->wake, NULL);
    for (pthread_t thread; b->helpers < threads - 1; b->helpers++) pthread_create(&thread, NULL, help, b);
    return b;
}
