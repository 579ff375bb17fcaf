#include "spin.h"
#include <fcntl.h>

int main(void)
{
	static char buffer[4 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	REPEAT_FOR(0.6)
		if (read(fd, buffer, sizeof(buffer)) < 0)
			return 1;
	spin(0.3);
}
