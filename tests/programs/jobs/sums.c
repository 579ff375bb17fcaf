/* Four threads add up 1 to 100,000. An argument names a mistake to make: race or overflow. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, COUNT = 100000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const char *mistake = "";
static long *volatile numbers;
static long total;
static volatile long last_thread;

static void *add_up(void *argument)
{
    long thread = (long)argument, sum = 0;
    if (!strcmp(mistake, "race"))
        last_thread = thread;
    for (long i = thread; i < COUNT; i += THREADS)
        sum += numbers[i];
    pthread_mutex_lock(&lock);
    total += sum;
    pthread_mutex_unlock(&lock);
    return NULL;
}

__attribute__((noinline)) void show(long sum)
{
    printf("sum %ld\n", sum);
    fflush(stdout);
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];
    if (argc > 1)
        mistake = argv[1];
    numbers = malloc(COUNT * sizeof *numbers);
    for (long i = 0; i < COUNT; i++)
        numbers[i] = i + 1;
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, add_up, (void *)i);
    /* No lock orders this write and the threads' own, however they are scheduled. */
    if (!strcmp(mistake, "race"))
        last_thread = -1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    show(total);
    if (!strcmp(mistake, "overflow"))
        ((volatile long *)numbers)[COUNT] = 0;
    free(numbers);
    return 0;
}
