// Goroutines that grow their stacks, a garbage collection, a fault that is recovered, and a child.
package main

import (
	"fmt"
	"os/exec"
	"runtime"
)

func depth(n int) int {
	if n == 0 {
		return 0
	}
	return 1 + depth(n-1)
}

func main() {
	results, total := make(chan int), 0
	for i := 0; i < 20; i++ {
		go func() { results <- depth(50000) }()
	}
	for i := 0; i < 20; i++ {
		total += <-results
	}
	runtime.GC()
	said, _ := exec.Command("echo", "child").Output()
	defer func() { fmt.Printf("%d %v %s", total, recover() != nil, said) }()
	var nowhere *int
	total = *nowhere
}
