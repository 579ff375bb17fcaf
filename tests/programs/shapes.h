/* Declarations that are awkward to wrap. */
#include <stdarg.h>
#include <stdio.h>

struct large {
	long words[40];
};

struct large doubled(struct large given, float factor);
long double summed(long double first, _Complex double second, int (*table)[3], int (*pick)(int, int));
int (*chooser(_Bool larger))(int, int);
void nothing(void);
int formatted(const char *format, va_list arguments);
int variadic(const char *format, ...);
int only_declared(int);
enum { RED } with_no_type_name(struct { int x; } *);
#define nothing() nothing()

static inline int inlined(void)
{
	return 1;
}
