// Streams made-up predictions and their labels to fourfold, then reads a report and a threshold.
//
//	go generate && go mod tidy && go run . -server localhost:50051
package main

//go:generate protoc -I ../../../proto --go_out=. --go-grpc_out=. fourfold/v1/metrics.proto

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "example/fourfold/v1"
)

func main() {
	server := flag.String("server", "localhost:50051", "the server's gRPC address")
	monitor := flag.String("monitor", "payments-go", "the monitor's name")
	flag.Parse()

	// These two calls work in every grpc-go 1.x. From 1.63, grpc.NewClient is their successor.
	conn, err := grpc.Dial(*server, grpc.WithInsecure())
	check(err)
	defer conn.Close()
	client := pb.NewMetricsServiceClient(conn)
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	batches := []*pb.Batch{
		{Rows: &pb.Batch_Predictions{Predictions: &pb.Predictions{
			Ids:    []string{"tx-1", "tx-2", "tx-3", "tx-4"},
			Scores: []float64{0.93, 0.08, 0.35, 0.61},
		}}},
		{Rows: &pb.Batch_Predictions{Predictions: &pb.Predictions{
			Ids:    []string{"tx-5", "tx-6", "tx-7", "tx-8"},
			Scores: []float64{0.77, 0.42, 0.15, 0.27},
		}}},
		{Rows: &pb.Batch_Labels{Labels: &pb.Labels{
			Ids:    []string{"tx-1", "tx-2", "tx-3", "tx-4", "tx-5", "tx-6", "tx-7", "tx-8"},
			Labels: &pb.TextColumn{Values: []string{"1", "0", "1", "0", "1", "0", "0", "0"}},
		}}},
	}
	// A batch with a producer and a sequence number counts once, however often it is sent.
	producer := make([]byte, 16)
	_, err = rand.Read(producer)
	check(err)
	for i, batch := range batches {
		batch.Monitor, batch.Producer, batch.Sequence = *monitor, fmt.Sprintf("%x", producer), uint64(i+1)
	}
	check(deliver(ctx, client, batches))

	selection := &pb.Selection{Monitor: *monitor}
	report, err := client.GetReport(ctx, &pb.GetReportRequest{Selection: selection})
	check(err)
	fmt.Println("predictions", report.Total.Predictions)
	for _, name := range []string{"roc_auc", "recall"} {
		// GetValue would give 0 for a metric that is undefined.
		if metric := report.Total.Metrics[name]; metric.Value != nil {
			fmt.Println(name, *metric.Value)
		} else {
			fmt.Println(name, "is undefined:", metric.GetUndefined())
		}
	}

	costs := &pb.Costs{Fp: 1, Fn: 5}
	answer, err := client.GetThreshold(ctx, &pb.GetThresholdRequest{Selection: selection, Costs: costs})
	check(err)
	fmt.Println("threshold", answer.Best.GetThreshold())
	fmt.Println("cost", answer.Best.GetCost())
}

// deliver resends the batches that have no ack, until all have one or ctx ends.
func deliver(ctx context.Context, client pb.MetricsServiceClient, batches []*pb.Batch) error {
	for {
		acked, err := stream(ctx, client, batches)
		if status.Code(err) != codes.Unavailable {
			return err
		}
		batches = batches[acked:]
		log.Printf("resending %d batches: %v", len(batches), err)
		time.Sleep(500 * time.Millisecond)
	}
}

// stream sends the batches on one stream, and returns how many were acknowledged.
func stream(ctx context.Context, client pb.MetricsServiceClient, batches []*pb.Batch) (int, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ingest, err := client.Ingest(ctx)
	if err != nil {
		return 0, err
	}
	go func() {
		for _, batch := range batches {
			if ingest.Send(&pb.IngestRequest{Batch: batch}) != nil {
				return // Recv gives the cause.
			}
		}
		ingest.CloseSend()
	}()
	for acked := range batches {
		response, err := ingest.Recv()
		if err != nil {
			return acked, err
		}
		ack := response.Ack
		if ack.Refused != "" {
			return acked, fmt.Errorf("batch %d was refused: %s", ack.Sequence, ack.Refused)
		}
		for _, rejected := range ack.Errors {
			log.Printf("batch %d, row %d: %s", ack.Sequence, rejected.Row, rejected.Reason)
		}
	}
	return len(batches), nil
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
