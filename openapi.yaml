openapi: 3.1.0
info:
  title: neurond
  description: An HTTP service that trains and serves fully connected neural networks
  version: 0.1.0
paths:
  /compare:
    post:
      tags:
      - models
      summary: Compare models on the same held-out rows
      operationId: compare
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/CompareRequest'
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ComparisonReport'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /datasets:
    get:
      tags:
      - datasets
      summary: List datasets
      operationId: list_datasets
      parameters:
      - name: cursor
        in: query
        description: 'The pagination cursor: the `next` field of the previous page.'
        required: false
        schema:
          type: string
      - name: limit
        in: query
        description: The page size, from 1 to 1000; by default 100.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ResultPage_Dataset'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    post:
      tags:
      - datasets
      summary: Upload a dataset
      description: The body is the file, or a multipart form that contains it. The response is sent once the data is durable.
      operationId: create_dataset
      parameters:
      - name: name
        in: query
        description: Without it, one is made.
        required: false
        schema:
          type: string
      - name: delimiter
        in: query
        description: |-
          The field delimiter: one character, `tab`, `comma`, `semicolon`, `pipe`, `space`, or `whitespace` for
          consecutive spaces and tabs.
        required: false
        schema:
          type: string
      - name: encoding
        in: query
        description: The character encoding as a WHATWG label, such as `utf-8`, `windows-1252`, `gbk` or `shift_jis`.
        required: false
        schema:
          type: string
      - name: header
        in: query
        description: Whether the table has a header row of column names.
        required: false
        schema:
          type: boolean
      - name: keep_rows
        in: query
        description: Whether to retain rows after the header that are detected as units, totals, notes or a repeated header.
        required: false
        schema:
          type: boolean
      - name: decimal
        in: query
        required: false
        schema:
          type: string
          enum:
          - .
          - ','
      - name: date_format
        in: query
        description: |-
          The date format: `dmy`, `mdy`, `ymd`, a `strptime` format such as `%d/%m/%Y`, `epoch_s`, `epoch_ms`,
          `epoch_us`, `epoch_ns` or `serial`.
        required: false
        schema:
          type: string
      - name: sheet
        in: query
        description: The name of the worksheet to read from a workbook.
        required: false
        schema:
          type: string
      - name: size
        in: query
        description: The width and height in pixels to which images are resized. The default is 32.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      - name: colour
        in: query
        description: Whether images are stored as RGB. The default is true if any image is not greyscale.
        required: false
        schema:
          type: boolean
      - name: missing
        in: query
        description: 'Additional missing-value markers, such as `-200`: a list, or one comma-separated string.'
        required: false
        schema:
          type: string
      - name: types
        in: query
        description: Maps a column name to a column type that overrides type inference.
        required: false
        schema:
          type: string
        example: '{"zip": "category"}'
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/octet-stream:
            schema:
              $ref: '#/components/schemas/FileBody'
        required: true
      responses:
        '201':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Dataset'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /datasets/{name}:
    get:
      tags:
      - datasets
      summary: Describe a dataset
      operationId: show_dataset
      parameters:
      - name: name
        in: path
        description: '`NAME` or `NAME@REVISION`'
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Dataset'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    put:
      tags:
      - datasets
      summary: Create a dataset or add a revision
      description: The previous revision's options resolve ambiguities again. The query overrides them, and `null` resets one.
      operationId: replace_dataset
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: delimiter
        in: query
        description: |-
          The field delimiter: one character, `tab`, `comma`, `semicolon`, `pipe`, `space`, or `whitespace` for
          consecutive spaces and tabs.
        required: false
        schema:
          type: string
      - name: encoding
        in: query
        description: The character encoding as a WHATWG label, such as `utf-8`, `windows-1252`, `gbk` or `shift_jis`.
        required: false
        schema:
          type: string
      - name: header
        in: query
        description: Whether the table has a header row of column names.
        required: false
        schema:
          type: boolean
      - name: keep_rows
        in: query
        description: Whether to retain rows after the header that are detected as units, totals, notes or a repeated header.
        required: false
        schema:
          type: boolean
      - name: decimal
        in: query
        required: false
        schema:
          type: string
          enum:
          - .
          - ','
      - name: date_format
        in: query
        description: |-
          The date format: `dmy`, `mdy`, `ymd`, a `strptime` format such as `%d/%m/%Y`, `epoch_s`, `epoch_ms`,
          `epoch_us`, `epoch_ns` or `serial`.
        required: false
        schema:
          type: string
      - name: sheet
        in: query
        description: The name of the worksheet to read from a workbook.
        required: false
        schema:
          type: string
      - name: size
        in: query
        description: The width and height in pixels to which images are resized. The default is 32.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      - name: colour
        in: query
        description: Whether images are stored as RGB. The default is true if any image is not greyscale.
        required: false
        schema:
          type: boolean
      - name: missing
        in: query
        description: 'Additional missing-value markers, such as `-200`: a list, or one comma-separated string.'
        required: false
        schema:
          type: string
      - name: types
        in: query
        description: Maps a column name to a column type that overrides type inference.
        required: false
        schema:
          type: string
        example: '{"zip": "category"}'
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/octet-stream:
            schema:
              $ref: '#/components/schemas/FileBody'
        required: true
      responses:
        '201':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Dataset'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    delete:
      tags:
      - datasets
      summary: Delete a dataset with all its revisions
      description: Trained models do not need the dataset.
      operationId: delete_dataset
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      responses:
        '204': {}
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    patch:
      tags:
      - datasets
      summary: Reparse a dataset's source file with different read options into a new revision
      description: '`null` resets an option, or one column of `types`.'
      operationId: reread_dataset
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/ReadOptions'
        required: true
      responses:
        '201':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Dataset'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /datasets/{name}/rows:
    get:
      tags:
      - datasets
      summary: List a dataset's parsed rows
      operationId: dataset_rows
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: offset
        in: query
        required: false
        schema:
          type: integer
          minimum: 0
      - name: limit
        in: query
        description: The maximum number of rows; by default 100.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/RowsResponse'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /health:
    get:
      tags:
      - service
      summary: Whether the service is ready
      operationId: health
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
      security:
      - {}
  /health/live:
    get:
      tags:
      - service
      summary: Whether the process responds
      operationId: live
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
      security:
      - {}
  /jobs:
    get:
      tags:
      - jobs
      summary: List jobs, the newest first
      operationId: list_jobs
      parameters:
      - name: cursor
        in: query
        description: 'The pagination cursor: the `next` field of the previous page.'
        required: false
        schema:
          type: string
      - name: limit
        in: query
        description: The page size, from 1 to 1000; by default 100.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      - name: network
        in: query
        required: false
        schema:
          type: string
      - name: state
        in: query
        required: false
        schema:
          $ref: '#/components/schemas/JobState'
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ResultPage_Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /jobs/{id}:
    get:
      tags:
      - jobs
      summary: Describe a job
      operationId: show_job
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: wait
        in: query
        description: Seconds to wait for the job to end, at most 3600.
        required: false
        schema:
          type: number
          format: double
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    delete:
      tags:
      - jobs
      summary: Delete an ended job and its events
      description: The job's model is kept.
      operationId: delete_job
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '204': {}
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /jobs/{id}/cancel:
    post:
      tags:
      - jobs
      summary: Cancel a job
      operationId: cancel_job
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /jobs/{id}/events:
    get:
      tags:
      - jobs
      summary: Stream a job's events
      description: One `epoch` event for every epoch, `progress` within long epochs, then one `done` with the job.
      operationId: job_events
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: after
        in: query
        description: The id of the last event that the client received. A `Last-Event-ID` header overrides this parameter.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      responses:
        '200':
          content:
            text/event-stream:
              schema:
                $ref: '#/components/schemas/ServerSentEvent'
        '204':
          description: The client has had `done`.
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /jobs/{id}/plots/{plot}:
    get:
      tags:
      - plots
      summary: Plot a job's losses
      operationId: plot_job
      parameters:
      - name: id
        in: path
        required: true
        schema:
          type: string
      - name: plot
        in: path
        required: true
        schema:
          type: string
          enum:
          - loss
          - learning-curve
          - sweep
      - name: run
        in: query
        description: The run index for the `loss` plot of a multi-run job. By default a sweep's best run, otherwise the first run.
        required: false
        schema:
          type: integer
          format: int64
          minimum: 0
      - name: setting
        in: query
        description: The hyperparameter for the `sweep` plot. By default the first setting in the grid.
        required: false
        schema:
          type: string
      responses:
        '200':
          content:
            image/svg+xml:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /metrics:
    get:
      tags:
      - service
      summary: Metrics for Prometheus
      operationId: metrics
      responses:
        '200':
          content:
            application/openmetrics-text:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks:
    get:
      tags:
      - networks
      summary: List networks
      operationId: list_networks
      parameters:
      - name: cursor
        in: query
        description: 'The pagination cursor: the `next` field of the previous page.'
        required: false
        schema:
          type: string
      - name: limit
        in: query
        description: The page size, from 1 to 1000; by default 100.
        required: false
        schema:
          type: integer
          format: int32
          minimum: 0
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ResultPage_Network'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    post:
      tags:
      - networks
      summary: Create a network
      description: Input and output sizes are inferred from the data when the network is trained.
      operationId: create_network
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/NetworkDefinition'
        required: true
      responses:
        '201':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Network'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}:
    get:
      tags:
      - networks
      summary: Describe a network, or with `@` one of its versions
      operationId: show_network
      parameters:
      - name: name
        in: path
        description: '`NAME`, `NAME@VERSION`, `NAME@latest` or `NAME@ALIAS`'
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/NetworkOrVersion'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    delete:
      tags:
      - networks
      summary: Delete a network with all its versions
      operationId: delete_network
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: force
        in: query
        description: Delete the network even if it has aliases, and cancel its jobs.
        required: false
        schema:
          type: boolean
      responses:
        '204': {}
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/aliases/{alias}:
    put:
      tags:
      - models
      summary: Point an alias at a version
      operationId: set_alias
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: alias
        in: path
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/AliasRequest'
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/AliasResponse'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
    delete:
      tags:
      - models
      summary: Delete an alias
      operationId: delete_alias
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: alias
        in: path
        required: true
        schema:
          type: string
      responses:
        '204': {}
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/cross-validate:
    post:
      tags:
      - jobs
      summary: Score the settings by k-fold cross-validation
      operationId: cross_validate
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/JobRequest'
        required: true
      responses:
        '202':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/drift:
    get:
      tags:
      - models
      summary: Compare recent inputs with the training data
      description: Covers the last 5,000 or more rows that this process has predicted with the version.
      operationId: drift
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/DriftReport'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/evaluate:
    post:
      tags:
      - models
      summary: Score a model on a dataset
      operationId: evaluate
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/EvaluateRequest'
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/EvaluationResponse'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/gradient-check:
    post:
      tags:
      - jobs
      summary: Compare the kernels' gradients with finite differences
      operationId: gradient_check
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/JobRequest'
        required: true
      responses:
        '202':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/held-out:
    get:
      tags:
      - models
      summary: Export the held-out predictions as CSV
      description: Each row of the training table has its number, its part, and its held-out or out-of-fold prediction if it has one.
      operationId: held_out
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            text/csv:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/importance:
    get:
      tags:
      - models
      summary: Compute the permutation importance of each column
      description: The increase in the model's loss when a column's values are shuffled among the rows.
      operationId: importance
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      - name: dataset
        in: query
        description: The dataset to compute permutation importance on. Defaults to the model's training dataset.
        required: false
        schema:
          type: string
      - name: part
        in: query
        description: The split of the model's training dataset to evaluate. Defaults to `validation`.
        required: false
        schema:
          type: string
          enum:
          - train
          - validation
          - test
          - all
      - name: repeats
        in: query
        description: The number of shuffles of each column, from 1 to 20 (default 3).
        required: false
        schema:
          type: integer
          minimum: 0
      - name: seed
        in: query
        required: false
        schema:
          type: integer
          format: int64
          minimum: 0
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ImportanceReport'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/learning-curve:
    post:
      tags:
      - jobs
      summary: Measure the losses against the number of training rows
      operationId: learning_curve
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/JobRequest'
        required: true
      responses:
        '202':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/onnx:
    get:
      tags:
      - models
      summary: Export a model as ONNX, including its feature encoding and the alias's threshold
      operationId: onnx
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      - name: dates
        in: query
        description: Required to export a model with date columns. The exported model takes dates as float64 seconds since 1970.
        required: false
        schema:
          type: string
          enum:
          - seconds
      responses:
        '200':
          content:
            application/octet-stream:
              schema:
                $ref: '#/components/schemas/FileBody'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/plots/{plot}:
    get:
      tags:
      - plots
      summary: Plot a model's scores
      operationId: plot_model
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      - name: plot
        in: path
        required: true
        schema:
          type: string
          enum:
          - roc
          - precision-recall
          - confusion
          - calibration
          - predicted
      - name: dataset
        in: query
        description: The dataset to evaluate the model on. Defaults to the model's training dataset.
        required: false
        schema:
          type: string
      - name: part
        in: query
        description: The split of the model's training dataset to evaluate. Defaults to `validation`.
        required: false
        schema:
          type: string
          enum:
          - train
          - validation
          - test
          - all
      - name: by
        in: query
        description: A column of the dataset. The rows with each of its values are also scored separately.
        required: false
        schema:
          type: string
      - name: beta
        in: query
        description: The weight of recall relative to precision in the F-score. Defaults to 1.
        required: false
        schema:
          type: number
          format: double
      - name: threshold
        in: query
        required: false
        schema:
          type: number
          format: double
      - name: positive
        in: query
        required: false
        schema:
          type: string
      responses:
        '200':
          content:
            image/svg+xml:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/predict:
    post:
      tags:
      - predictions
      summary: Predict with this model, for rows in JSON or for a file
      description: |-
        A file is scored in row order. The query takes a dataset's read options, and with `Accept: text/csv` the response
        is the file's columns followed by the predictions.
      operationId: predict_with
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      - name: threshold
        in: query
        description: The minimum probability for predicting the `positive` class. Overrides an alias's threshold.
        required: false
        schema:
          type: number
          format: double
      - name: positive
        in: query
        required: false
        schema:
          type: string
      - name: interval
        in: query
        description: The coverage probability of a regression's prediction intervals, such as 0.9.
        required: false
        schema:
          type: number
          format: double
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/PredictRequest'
          application/octet-stream:
            schema:
              $ref: '#/components/schemas/FileBody'
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/PredictResponse'
            text/csv:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/sweep:
    post:
      tags:
      - jobs
      summary: Search settings, and keep the best model as the next version
      operationId: sweep
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/JobRequest'
        required: true
      responses:
        '202':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/train:
    post:
      tags:
      - jobs
      summary: Train the network's next version
      operationId: train
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/JobRequest'
        required: true
      responses:
        '202':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/Job'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/versions:
    post:
      tags:
      - models
      summary: Import a weights file as the next version
      operationId: import_version
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: Idempotency-Key
        in: header
        description: A repeated request with the same key returns the resource that the first one created.
        required: false
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              type: object
        required: true
      responses:
        '201':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/ImportResponse'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/versions/{version}:
    delete:
      tags:
      - models
      summary: Delete a version
      description: The version number is never reused.
      operationId: delete_version
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: version
        in: path
        required: true
        schema:
          type: integer
          format: int64
      responses:
        '204': {}
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /networks/{name}/weights:
    get:
      tags:
      - models
      summary: Export a model's weights as JSON
      operationId: weights
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /predict:
    post:
      tags:
      - predictions
      summary: Predict
      operationId: predict
      parameters:
      - name: threshold
        in: query
        description: The minimum probability for predicting the `positive` class. Overrides an alias's threshold.
        required: false
        schema:
          type: number
          format: double
      - name: positive
        in: query
        required: false
        schema:
          type: string
      - name: interval
        in: query
        description: The coverage probability of a regression's prediction intervals, such as 0.9.
        required: false
        schema:
          type: number
          format: double
      requestBody:
        content:
          application/json:
            schema:
              $ref: '#/components/schemas/PredictRequest'
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                $ref: '#/components/schemas/PredictResponse'
        default:
          description: What went wrong
          content:
            application/problem+json:
              schema:
                $ref: '#/components/schemas/ProblemDetails'
  /v2:
    get:
      tags:
      - v2
      summary: The server's name and extensions
      operationId: v2_server
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/health/live:
    get:
      tags:
      - v2
      summary: Whether the process responds
      operationId: v2_live
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
      security:
      - {}
  /v2/health/ready:
    get:
      tags:
      - v2
      summary: Whether the service is ready
      operationId: v2_ready
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
      security:
      - {}
  /v2/models/{name}:
    get:
      tags:
      - v2
      summary: A model's inputs and outputs
      operationId: v2_model
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/models/{name}/infer:
    post:
      tags:
      - v2
      summary: Predict, with tensors in JSON or in binary
      operationId: v2_infer
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              type: object
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
            application/octet-stream:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/models/{name}/ready:
    get:
      tags:
      - v2
      summary: Whether a model is ready
      operationId: v2_model_ready
      parameters:
      - name: name
        in: path
        description: A `MODEL`
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/models/{name}/versions/{version}:
    get:
      tags:
      - v2
      summary: A model's inputs and outputs
      operationId: v2_version
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: version
        in: path
        description: A number or an alias
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/models/{name}/versions/{version}/infer:
    post:
      tags:
      - v2
      summary: Predict, with tensors in JSON or in binary
      operationId: v2_version_infer
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: version
        in: path
        description: A number or an alias
        required: true
        schema:
          type: string
      requestBody:
        content:
          application/json:
            schema:
              type: object
        required: true
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
            application/octet-stream:
              schema:
                type: string
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/models/{name}/versions/{version}/ready:
    get:
      tags:
      - v2
      summary: Whether a model is ready
      operationId: v2_version_ready
      parameters:
      - name: name
        in: path
        required: true
        schema:
          type: string
      - name: version
        in: path
        description: A number or an alias
        required: true
        schema:
          type: string
      responses:
        '200':
          content:
            application/json:
              schema:
                type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
  /v2/repository/index:
    post:
      tags:
      - v2
      summary: Every version of every network
      operationId: v2_index
      responses:
        '200':
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
        default:
          description: What went wrong
          content:
            application/json:
              schema:
                type: object
                required:
                - error
                properties:
                  error:
                    type: string
components:
  schemas:
    Activation:
      type: string
      enum:
      - relu
      - sigmoid
      - tanh
      - leaky_relu
      - prelu
      - maxout
      - selu
      - mish
      - gelu
      - linear
    AliasRequest:
      type: object
      required:
      - version
      properties:
        version:
          type: integer
          format: int64
        threshold:
          type:
          - number
          - 'null'
          format: double
          description: The minimum probability for predicting the `positive` class. If omitted, the value is kept; `null` clears it.
        positive:
          type:
          - string
          - 'null'
          description: The positive class. If omitted, the value is kept; `null` clears it.
        force:
          type:
          - boolean
          - 'null'
          description: Move the alias even to a version with other features or classes.
      additionalProperties: false
    AliasResponse:
      allOf:
      - $ref: '#/components/schemas/VersionAlias'
      - type: object
        required:
        - warnings
        properties:
          warnings:
            type: array
            items:
              $ref: '#/components/schemas/Warning'
    CalibrationBin:
      type: object
      required:
      - predicted
      - observed
      - rows
      properties:
        predicted:
          type: number
          format: double
          description: The mean predicted probability.
        observed:
          type: number
          format: double
          description: The fraction of the rows for which the prediction was true.
        rows:
          type: integer
          minimum: 0
    CategoryFrequency:
      type: object
      required:
      - value
      - count
      properties:
        value:
          type: string
        count:
          type: integer
          minimum: 0
    CellFormat:
      type: object
      description: The column-level parsing settings that cannot be inferred from a single cell.
      properties:
        decimal:
          oneOf:
          - $ref: '#/components/schemas/DecimalSeparator'
          - type: 'null'
        date_order:
          oneOf:
          - $ref: '#/components/schemas/DateOrder'
          - type: 'null'
        date_format:
          type:
          - string
          - 'null'
          description: 'The date encoding: a `strptime` format string, `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns` or `serial`.'
        missing:
          type: array
          items:
            type: string
        unit:
          type:
          - string
          - 'null'
          description: 'The column''s unit: a currency symbol, `%`, a suffix such as `mm`, `K/M/B`, or `h:mm:ss` (stored as seconds).'
        time_zone:
          type:
          - string
          - 'null'
          description: 'The column''s time zone: a UTC offset, an IANA name, `mixed`, `local` (no offsets) or `dates` (no times).'
      additionalProperties: false
    ClassScores:
      type: object
      required:
      - precision
      - recall
      - f_score
      - support
      - tp
      - fp
      - tn
      - fn
      properties:
        precision:
          type: number
          format: double
        recall:
          type: number
          format: double
        f_score:
          type: number
          format: double
        support:
          type: integer
          description: The number of rows whose true label is this class.
          minimum: 0
        tp:
          type: integer
          minimum: 0
        fp:
          type: integer
          minimum: 0
        tn:
          type: integer
          minimum: 0
        fn:
          type: integer
          minimum: 0
    ClassWeight:
      oneOf:
      - $ref: '#/components/schemas/ClassWeightPreset'
      - type: object
        additionalProperties:
          type: number
          format: double
        propertyNames:
          type: string
    ClassWeightPreset:
      type: string
      enum:
      - balanced
    Column:
      type: object
      required:
      - name
      - type
      - missing
      properties:
        name:
          type: string
        type:
          $ref: '#/components/schemas/ColumnType'
        missing:
          type: integer
          minimum: 0
        distinct:
          type:
          - integer
          - 'null'
          minimum: 0
        min:
          description: 'The column''s minimum: a number, or a date in ISO 8601 format.'
        max: {}
        mean:
          type:
          - number
          - 'null'
          format: double
        histogram:
          type: array
          items:
            type: integer
            minimum: 0
          description: The value counts of equal-width histogram bins from `min` to `max`.
        commonest:
          type: array
          items:
            $ref: '#/components/schemas/CategoryFrequency'
        spelling:
          $ref: '#/components/schemas/CellFormat'
        unusable:
          type:
          - string
          - 'null'
          description: The reason that a model cannot use the column as parsed, and the corrective action.
        sentinels:
          type: array
          items:
            $ref: '#/components/schemas/SentinelCount'
          description: The sentinel values that were parsed as missing because they are far outside the range of the other values.
        has_two_digit_years:
          type: boolean
          description: Whether the file has two-digit years, whose century was inferred.
        has_assumed_decimal_point:
          type: boolean
          description: |-
            Whether the separator in ambiguous cells such as `1,234` was resolved by assuming a decimal point, because no
            cell determines the decimal separator.
    ColumnDrift:
      type: object
      required:
      - name
      - type
      - status
      properties:
        name:
          type: string
        type:
          $ref: '#/components/schemas/ColumnType'
        psi:
          type:
          - number
          - 'null'
          format: double
          description: The population stability index.
        status:
          $ref: '#/components/schemas/DriftStatus'
        gaps:
          type:
          - number
          - 'null'
          format: double
          description: The fraction of recent rows with a missing value.
        training_gaps:
          type:
          - number
          - 'null'
          format: double
        unseen:
          type:
          - number
          - 'null'
          format: double
          description: 'For a category column: the fraction of recent rows with a value that was not seen in training.'
    ColumnImportance:
      type: object
      required:
      - name
      - importance
      - deviation
      properties:
        name:
          type: string
        importance:
          type: number
          format: double
          description: The mean increase in the loss when this column is permuted.
        deviation:
          type: number
          format: double
          description: The standard deviation of the loss increase across the permutations.
    ColumnNames:
      oneOf:
      - type: string
      - type: array
        items:
          type: string
    ColumnType:
      type: string
      enum:
      - number
      - category
      - date
      - text
    CompareRequest:
      type: object
      required:
      - models
      - dataset
      properties:
        models:
          type: array
          items:
            type: string
          description: From 2 to 20 `MODEL` references with the same task and targets.
        dataset:
          type: string
          description: A dataset with the features and the targets of all models.
      additionalProperties: false
    ComparedModel:
      type: object
      required:
      - model
      - metrics
      - difference
      properties:
        model:
          type: string
        metrics:
          $ref: '#/components/schemas/EvaluationMetrics'
        difference:
          $ref: '#/components/schemas/LossDifference'
        changed_labels:
          type:
          - integer
          - 'null'
          description: For classifiers, the number of rows whose labels differ from those of the first model.
          minimum: 0
    ComparisonReport:
      type: object
      required:
      - rows
      - excluded_rows
      - best
      - warnings
      - models
      properties:
        rows:
          type: integer
          minimum: 0
        excluded_rows:
          type: integer
          description: The number of rows that were not scored because a model trained on them.
          minimum: 0
        best:
          type: string
          description: The model with the lowest log loss or RMSE.
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Warning'
        models:
          type: array
          items:
            $ref: '#/components/schemas/ComparedModel'
    ConfidenceInterval:
      type: object
      required:
      - lower
      - upper
      properties:
        lower:
          type: number
          format: double
        upper:
          type: number
          format: double
    ConfusionMatrix:
      type: object
      required:
      - labels
      - matrix
      properties:
        labels:
          type: array
          items:
            type: string
        matrix:
          type: array
          items:
            type: array
            items:
              type: integer
              minimum: 0
          description: The row counts, indexed by true class and then by predicted class.
    CurvePoint:
      type: object
      description: The scores when every row with a probability of at least `threshold` is predicted positive.
      required:
      - threshold
      - precision
      - recall
      - f_score
      - false_positive_rate
      properties:
        threshold:
          type: number
          format: double
        precision:
          type: number
          format: double
        recall:
          type: number
          format: double
        f_score:
          type: number
          format: double
        false_positive_rate:
          type: number
          format: double
    Dataset:
      allOf:
      - $ref: '#/components/schemas/DatasetReport'
      - type: object
        required:
        - name
        - revision
        properties:
          name:
            type: string
          revision:
            type: integer
            format: int64
          created_at:
            type:
            - string
            - 'null'
    DatasetReport:
      type: object
      required:
      - rows
      - columns
      - read_as
      - warnings
      properties:
        rows:
          type: integer
          minimum: 0
        columns:
          type: array
          items:
            $ref: '#/components/schemas/Column'
        read_as:
          $ref: '#/components/schemas/ReadAs'
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Warning'
    DateOrder:
      type: string
      enum:
      - dmy
      - mdy
      - ymd
    DecimalSeparator:
      type: string
      enum:
      - .
      - ','
    DriftReport:
      allOf:
      - $ref: '#/components/schemas/InputDriftSummary'
      - type: object
        required:
        - network
        - version
        properties:
          network:
            type: string
          version:
            type: integer
            format: int64
    DriftStatus:
      type: string
      enum:
      - unknown
      - stable
      - moderate
      - drifted
    EpochSelection:
      type: string
      enum:
      - best
      - last
    EvaluateRequest:
      type: object
      properties:
        dataset:
          type:
          - string
          - 'null'
          description: The dataset to evaluate the model on. Defaults to the model's training dataset.
        part:
          oneOf:
          - $ref: '#/components/schemas/SplitName'
            description: The split of the model's training dataset to evaluate. Defaults to `validation`.
          - type: 'null'
        by:
          type:
          - string
          - 'null'
          description: A column of the dataset. The rows with each of its values are also scored separately.
        beta:
          type:
          - number
          - 'null'
          format: double
          description: The weight of recall relative to precision in the F-score. Defaults to 1.
        threshold:
          type:
          - number
          - 'null'
          format: double
        positive:
          type:
          - string
          - 'null'
      additionalProperties: false
    EvaluationMetrics:
      allOf:
      - $ref: '#/components/schemas/MetricScores'
      - type: object
        required:
        - rows
        - method
        - confidence_intervals
        - baseline
        properties:
          rows:
            type: integer
            minimum: 0
          method:
            $ref: '#/components/schemas/ScoringMethod'
          confidence_intervals:
            type: object
            description: The 95% confidence interval of each score.
            additionalProperties:
              $ref: '#/components/schemas/ConfidenceInterval'
            propertyNames:
              type: string
          baseline:
            $ref: '#/components/schemas/MetricScores'
            description: The scores of a constant predictor that outputs the training class frequencies or the training target mean.
          positive:
            type:
            - string
            - 'null'
          threshold:
            type:
            - number
            - 'null'
            format: double
          best_threshold:
            type:
            - number
            - 'null'
            format: double
            description: The threshold with the best F-score. Omitted for the test split, because tuning on it would bias its scores.
          per_class:
            type:
            - object
            - 'null'
            additionalProperties:
              $ref: '#/components/schemas/ClassScores'
            propertyNames:
              type: string
          per_target:
            type:
            - object
            - 'null'
            additionalProperties:
              $ref: '#/components/schemas/MetricScores'
            propertyNames:
              type: string
          confusion:
            oneOf:
            - $ref: '#/components/schemas/ConfusionMatrix'
            - type: 'null'
          thresholds:
            type:
            - array
            - 'null'
            items:
              $ref: '#/components/schemas/CurvePoint'
          calibration:
            type:
            - array
            - 'null'
            items:
              $ref: '#/components/schemas/CalibrationBin'
      description: The metrics of a model on a set of rows. Fields that do not apply to the task are omitted.
    EvaluationReport:
      allOf:
      - $ref: '#/components/schemas/EvaluationMetrics'
      - type: object
        required:
        - part
        - excluded_rows
        - warnings
        properties:
          part:
            $ref: '#/components/schemas/SplitName'
          excluded_rows:
            type: integer
            description: The number of rows that were not scored because the model trained on them.
            minimum: 0
          groups:
            type:
            - array
            - 'null'
            items:
              $ref: '#/components/schemas/SubgroupMetrics'
            description: The metrics for each value of the column `by`.
          warnings:
            type: array
            items:
              $ref: '#/components/schemas/Warning'
    EvaluationResponse:
      allOf:
      - $ref: '#/components/schemas/EvaluationReport'
      - type: object
        required:
        - version
        properties:
          version:
            type: integer
            format: int64
    FileBody:
      type: string
      format: binary
      description: The file's bytes. The format is detected from the content.
    FloatPrecision:
      type: string
      enum:
      - f32
      - bf16
      - auto
    HiddenLayer:
      type: object
      required:
      - units
      properties:
        units:
          type: integer
          minimum: 0
        activation:
          $ref: '#/components/schemas/Activation'
        dropout:
          type: number
          format: double
        slope:
          type:
          - number
          - 'null'
          format: double
          description: The negative slope of `leaky_relu` (default 0.01), or the initial slope of `prelu` (default 0.25).
        pieces:
          type:
          - integer
          - 'null'
          description: The number of pieces of `maxout` (default 2).
          minimum: 0
        blend:
          type: boolean
          description: 'For `selu` and `mish`: each unit outputs z + α (f(z) − z), where α is learned and starts at 1.'
      additionalProperties: false
    ImageSpec:
      type: object
      description: 'Image preprocessing: each image is resized to a square and flattened in row-major order, as RGB or greyscale values.'
      required:
      - size
      - colour
      properties:
        size:
          type: integer
          format: int32
          minimum: 0
        colour:
          type: boolean
    ImportResponse:
      allOf:
      - $ref: '#/components/schemas/ModelVersion'
      - type: object
        required:
        - warnings
        properties:
          warnings:
            type: array
            items:
              $ref: '#/components/schemas/Warning'
    ImportanceReport:
      type: object
      required:
      - part
      - rows
      - loss
      - columns
      - warnings
      properties:
        part:
          $ref: '#/components/schemas/SplitName'
        rows:
          type: integer
          minimum: 0
        loss:
          type: number
          format: double
          description: The model's loss on the unpermuted rows.
        columns:
          type: array
          items:
            $ref: '#/components/schemas/ColumnImportance'
          description: The columns, sorted by `importance` in descending order.
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Warning'
    InitKind:
      type: string
      enum:
      - by_activation
      - uniform
      - xavier
      - he
      - on_data
      - given
    InputDriftSummary:
      type: object
      required:
      - rows
      - status
      - columns
      properties:
        rows:
          type: integer
          format: int64
          description: The number of recent input rows included in the drift statistics.
          minimum: 0
        status:
          $ref: '#/components/schemas/DriftStatus'
          description: The most severe drift `status` among `columns`.
        columns:
          type: array
          items:
            $ref: '#/components/schemas/ColumnDrift'
          description: The columns, sorted by `psi` in descending order.
    Job:
      type: object
      required:
      - id
      - kind
      - network
      - state
      - settings
      - runs
      - epoch
      - warnings
      properties:
        id:
          type: string
        kind:
          $ref: '#/components/schemas/JobKind'
        network:
          type: string
        state:
          $ref: '#/components/schemas/JobState'
        settings:
          type: object
          description: Every setting that the job uses. Sending these settings as a request repeats the job.
        runs:
          type: integer
          description: 'The number of networks that the job trains: members, trials, folds or points.'
          minimum: 0
        epoch:
          type: integer
          format: int64
          description: The highest epoch that any run has finished.
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Warning'
        error:
          oneOf:
          - $ref: '#/components/schemas/JobFailure'
          - type: 'null'
        result:
          type:
          - object
          - 'null'
          description: 'The fields depend on `kind`. For training: `version`, `stop_reason`, `kept_epoch`, `metrics` and `diagnosis`.'
        created_at:
          type:
          - string
          - 'null'
        started_at:
          type:
          - string
          - 'null'
        finished_at:
          type:
          - string
          - 'null'
    JobFailure:
      type: object
      required:
      - code
      - detail
      properties:
        code:
          type: string
        detail:
          type: string
    JobKind:
      type: string
      enum:
      - train
      - gradient-check
      - learning-curve
      - sweep
      - cross-validate
    JobRequest:
      type: object
      description: A job request. Only `dataset` and `target` are required. Some fields apply to only one job kind.
      required:
      - dataset
      properties:
        dataset:
          type: string
          description: The dataset reference, in the form `NAME` or `NAME@REVISION`.
        target:
          oneOf:
          - $ref: '#/components/schemas/ColumnNames'
          - type: 'null'
        task:
          oneOf:
          - $ref: '#/components/schemas/TaskKind'
          - type: 'null'
        ignore:
          oneOf:
          - $ref: '#/components/schemas/ColumnNames'
            description: The names of columns to exclude from the features. Columns of type `text` are always excluded.
          - type: 'null'
        hidden:
          type:
          - array
          - 'null'
          items:
            $ref: '#/components/schemas/HiddenLayer'
        output:
          oneOf:
          - $ref: '#/components/schemas/OutputActivation'
          - type: 'null'
        init:
          oneOf:
          - $ref: '#/components/schemas/WeightInit'
          - type: 'null'
        input_dropout:
          type:
          - number
          - 'null'
          format: double
        from:
          type:
          - string
          - 'null'
          description: The reference of the source model to fine-tune.
        epochs:
          type:
          - integer
          - 'null'
          minimum: 0
        batch_size:
          description: The number of rows per training batch, or `"full"` for full-batch training.
        optimizer:
          oneOf:
          - $ref: '#/components/schemas/OptimizerRequest'
          - type: 'null'
        schedule:
          oneOf:
          - $ref: '#/components/schemas/LearningRateSchedule'
          - type: 'null'
        loss:
          oneOf:
          - $ref: '#/components/schemas/LossFunction'
          - type: 'null'
        l2:
          type:
          - number
          - 'null'
          format: double
          description: The L2 regularization coefficient λ. Adds λ/(2m) · ΣW² to the objective, where m is the training row count.
        split:
          oneOf:
          - $ref: '#/components/schemas/SplitRequest'
          - type: 'null'
        refit:
          type:
          - boolean
          - 'null'
          description: Whether the published model is retrained with the rows that only validated. Defaults to `automatic`.
        scaling:
          oneOf:
          - $ref: '#/components/schemas/ScalingMethod'
          - type: 'null'
        shuffle:
          type:
          - boolean
          - 'null'
        weight_averaging:
          type:
          - boolean
          - 'null'
          description: Whether validation and the published model use a moving average of the weights.
        stop:
          oneOf:
          - $ref: '#/components/schemas/StoppingCriteria'
          - type: 'null'
        keep:
          oneOf:
          - $ref: '#/components/schemas/EpochSelection'
          - type: 'null'
        class_weight:
          oneOf:
          - $ref: '#/components/schemas/ClassWeight'
          - type: 'null'
        weight:
          type:
          - string
          - 'null'
          description: The name of the column that contains the sample weight of each row.
        automatic:
          type:
          - boolean
          - 'null'
          description: Whether unset fields use the automatic network's defaults. Defaults to true if `hidden` is omitted.
        embeddings:
          type:
          - boolean
          - 'null'
          description: Whether to learn embeddings for numeric and categorical features, and a scale factor for each input.
        members:
          type:
          - integer
          - 'null'
          description: The number of ensemble members of an automatic network.
          minimum: 0
        seed:
          type:
          - integer
          - 'null'
          format: int64
          minimum: 0
        threads:
          type:
          - integer
          - 'null'
          minimum: 0
        precision:
          oneOf:
          - $ref: '#/components/schemas/FloatPrecision'
          - type: 'null'
        expected_loss:
          type:
          - number
          - 'null'
          format: double
          description: The reference loss that the bias/variance diagnosis treats as acceptable.
        epsilon:
          type:
          - number
          - 'null'
          format: double
          description: The step size of the central finite difference in a gradient check job.
        rows:
          type:
          - integer
          - 'null'
          description: The number of rows in the batch of a gradient check job.
          minimum: 0
        sizes:
          type:
          - array
          - 'null'
          items:
            type: integer
            minimum: 0
          description: The training set sizes, in rows, that a learning curve job evaluates.
        repeats:
          type:
          - integer
          - 'null'
          description: The number of random training subsets per entry of `sizes` in a learning curve job.
          minimum: 0
        grid:
          type:
          - object
          - 'null'
          description: Maps each setting path of a sweep to its candidate values. A random search also accepts `{"min", "max", "log"}`.
        trials:
          type:
          - integer
          - 'null'
          description: The number of trials in a random search sweep.
          minimum: 0
        folds:
          type:
          - integer
          - 'null'
          description: The number of folds in a cross-validation job.
          minimum: 0
      additionalProperties: false
    JobState:
      type: string
      enum:
      - queued
      - running
      - succeeded
      - failed
      - cancelled
    LayerFile:
      type: object
      description: One layer's parameters in JSON.
      required:
      - weights
      - bias
      properties:
        weights:
          type: array
          items:
            type: array
            items:
              type: number
              format: float
          description: The weight matrix, with one row per unit, or one row per linear piece in a maxout layer.
        bias:
          type: array
          items:
            type: number
            format: float
        slopes:
          type: array
          items:
            type: number
            format: float
          description: One slope for each unit of a PReLU or blended layer.
      additionalProperties: false
    LearningRateSchedule:
      type: string
      enum:
      - constant
      - cosine
      - warmup_cosine
      - waves
    LossDifference:
      type: object
      description: A model's log loss or RMSE minus that of the best model, with a paired 95% confidence interval.
      required:
      - mean
      properties:
        mean:
          type: number
          format: double
        lower:
          type:
          - number
          - 'null'
          format: double
          description: '`null` if the rows are a single group.'
        upper:
          type:
          - number
          - 'null'
          format: double
    LossFunction:
      type: string
      enum:
      - cross_entropy
      - binary_cross_entropy
      - squared_error
    MetricScores:
      type: object
      properties:
        loss:
          type:
          - number
          - 'null'
          format: double
          description: The value of the model's training loss function, excluding regularization terms.
        log_loss:
          type:
          - number
          - 'null'
          format: double
        brier:
          type:
          - number
          - 'null'
          format: double
        accuracy:
          type:
          - number
          - 'null'
          format: double
        precision:
          type:
          - number
          - 'null'
          format: double
        recall:
          type:
          - number
          - 'null'
          format: double
        f_score:
          type:
          - number
          - 'null'
          format: double
        roc_auc:
          type:
          - number
          - 'null'
          format: double
        average_precision:
          type:
          - number
          - 'null'
          format: double
        rmse:
          type:
          - number
          - 'null'
          format: double
        mae:
          type:
          - number
          - 'null'
          format: double
        wape:
          type:
          - number
          - 'null'
          format: double
        r2:
          type:
          - number
          - 'null'
          format: double
    ModelDescription:
      type: object
      description: The model metadata that a client needs to build a prediction request.
      required:
      - task
      - features
      - feature_types
      - targets
      - classes
      - hidden
      - output
      - members
      - parameters
      properties:
        task:
          $ref: '#/components/schemas/TaskKind'
        features:
          type: array
          items:
            type: string
          description: The feature names, in the element order required for a row sent as a JSON array.
        feature_types:
          type: array
          items:
            $ref: '#/components/schemas/ColumnType'
        targets:
          type: array
          items:
            type: string
        classes:
          type: array
          items:
            type: string
        positive:
          type:
          - string
          - 'null'
        hidden:
          type: array
          items:
            $ref: '#/components/schemas/HiddenLayer'
        output:
          $ref: '#/components/schemas/OutputActivation'
        members:
          type: integer
          minimum: 0
        parameters:
          type: integer
          minimum: 0
    ModelVersion:
      allOf:
      - $ref: '#/components/schemas/ModelDescription'
      - type: object
        required:
        - network
        - version
        properties:
          network:
            type: string
          version:
            type: integer
            format: int64
          job:
            type:
            - string
            - 'null'
            description: '`job`, `dataset`, `settings` and `metrics` are null for an imported model.'
          dataset:
            type:
            - string
            - 'null'
          settings:
            type:
            - object
            - 'null'
          metrics:
            type:
            - object
            - 'null'
          created_at:
            type:
            - string
            - 'null'
    Network:
      allOf:
      - type: object
        description: 'The definition that the network was created with: `hidden`, `output`, `input_dropout` and `init`.'
      - type: object
        required:
        - name
        - versions
        - aliases
        properties:
          name:
            type: string
          versions:
            type: array
            items:
              $ref: '#/components/schemas/VersionEntry'
          aliases:
            type: object
            additionalProperties:
              $ref: '#/components/schemas/VersionAlias'
            propertyNames:
              type: string
          created_at:
            type:
            - string
            - 'null'
    NetworkDefinition:
      type: object
      description: A network definition. `hidden` specifies the architecture; if it is omitted, the architecture is automatic.
      required:
      - name
      properties:
        name:
          type: string
          description: 'The network name: at most 64 Unicode letters, digits, `-`, `_` or `.` characters.'
        hidden:
          type:
          - array
          - 'null'
          items:
            $ref: '#/components/schemas/HiddenLayer'
          description: The hidden layers, in forward order. An empty list `[]` defines a linear model.
        output:
          oneOf:
          - $ref: '#/components/schemas/OutputActivation'
          - type: 'null'
        input_dropout:
          type:
          - number
          - 'null'
          format: double
        init:
          oneOf:
          - $ref: '#/components/schemas/WeightInit'
          - type: 'null'
      additionalProperties: false
    NetworkOrVersion:
      oneOf:
      - $ref: '#/components/schemas/Network'
      - $ref: '#/components/schemas/ModelVersion'
    OptimizerKind:
      type: string
      enum:
      - sgd
      - adam
      - muon
    OptimizerRequest:
      type: object
      properties:
        kind:
          oneOf:
          - $ref: '#/components/schemas/OptimizerKind'
          - type: 'null'
        learning_rate:
          type:
          - number
          - 'null'
          format: double
        momentum:
          type:
          - number
          - 'null'
          format: double
          description: Only for `sgd` and `muon`.
        beta1:
          type:
          - number
          - 'null'
          format: double
        beta2:
          type:
          - number
          - 'null'
          format: double
        epsilon:
          type:
          - number
          - 'null'
          format: double
        weight_decay:
          type:
          - number
          - 'null'
          format: double
          description: 'Only for `adam` and `muon`: decoupled, and applied to weights only.'
      additionalProperties: false
    OutputActivation:
      type: string
      enum:
      - softmax
      - sigmoid
      - linear
    PredictRequest:
      type: object
      required:
      - inputs
      properties:
        network:
          type:
          - string
          - 'null'
          description: The `MODEL` reference. Required only by `/predict`.
        inputs:
          description: 'A row or a list of rows: objects by column name, or arrays in feature order.'
        threshold:
          type:
          - number
          - 'null'
          format: double
        positive:
          type:
          - string
          - 'null'
        interval:
          type:
          - number
          - 'null'
          format: double
          description: Adds `lower` and `upper` to each regression prediction, with this coverage probability.
        explain:
          type:
          - boolean
          - 'null'
          description: Adds each column's contribution to each row's prediction.
      additionalProperties: false
    PredictResponse:
      type: object
      required:
      - network
      - version
      - warnings
      - predictions
      properties:
        network:
          type: string
        version:
          type: integer
          format: int64
        warnings:
          type: array
          items:
            $ref: '#/components/schemas/Warning'
        threshold:
          type:
          - number
          - 'null'
          format: double
        positive:
          type:
          - string
          - 'null'
        predictions:
          type: array
          items:
            $ref: '#/components/schemas/Prediction'
    Prediction:
      type: object
      description: The fields present depend on the task.
      properties:
        label:
          type:
          - string
          - 'null'
        labels:
          type:
          - array
          - 'null'
          items:
            type: string
        probabilities:
          type:
          - object
          - 'null'
          additionalProperties:
            type: number
            format: double
          propertyNames:
            type: string
        outputs:
          type:
          - object
          - 'null'
          description: A sigmoid classifier's raw outputs.
          additionalProperties:
            type: number
            format: double
          propertyNames:
            type: string
        value:
          type:
          - number
          - 'null'
          format: double
        values:
          type:
          - object
          - 'null'
          additionalProperties:
            type: number
            format: double
          propertyNames:
            type: string
        lower:
          description: 'With `interval`: the bounds of `value`, or objects by target name.'
        upper: {}
        explanation:
          description: 'With `explain`: `of`, `baseline`, and `contributions` by column. With several targets, a list of such objects.'
        error:
          type:
          - string
          - 'null'
          description: The error message for a file row that has no prediction. If set, the row's other fields are null.
    ProblemDetails:
      type: object
      required:
      - title
      - status
      - code
      - detail
      properties:
        title:
          type: string
        status:
          type: integer
          format: int32
          minimum: 0
        code:
          type: string
          description: A stable, machine-readable error code.
        detail:
          type: string
          description: A description of the error and of how to correct it.
        field:
          type:
          - string
          - 'null'
        line:
          type:
          - integer
          - 'null'
          format: int64
          minimum: 0
        row:
          type:
          - integer
          - 'null'
          format: int32
          description: The 1-based row number, excluding the header.
          minimum: 0
        column:
          type:
          - string
          - 'null'
    ReadAs:
      type: object
      description: 'The settings used to parse a file: the detected values and the applied options.'
      required:
      - format
      properties:
        format:
          type: string
        delimiter:
          type:
          - string
          - 'null'
        encoding:
          type:
          - string
          - 'null'
        header:
          type:
          - boolean
          - 'null'
        compression:
          type:
          - string
          - 'null'
        sheet:
          type:
          - string
          - 'null'
        sheets:
          type: array
          items:
            type: string
          description: The names of all workbook sheets that contain a table.
        picture:
          oneOf:
          - $ref: '#/components/schemas/ImageSpec'
          - type: 'null'
        decimal:
          oneOf:
          - $ref: '#/components/schemas/DecimalSeparator'
          - type: 'null'
        date_format:
          type:
          - string
          - 'null'
        keep_rows:
          type:
          - boolean
          - 'null'
        missing:
          type: array
          items:
            type: string
        types:
          type: object
          additionalProperties:
            $ref: '#/components/schemas/ColumnType'
          propertyNames:
            type: string
    ReadOptions:
      type: object
      description: Options for parsing an uploaded file. Each option that is set overrides automatic detection.
      properties:
        delimiter:
          type:
          - string
          - 'null'
          description: |-
            The field delimiter: one character, `tab`, `comma`, `semicolon`, `pipe`, `space`, or `whitespace` for
            consecutive spaces and tabs.
        encoding:
          type:
          - string
          - 'null'
          description: The character encoding as a WHATWG label, such as `utf-8`, `windows-1252`, `gbk` or `shift_jis`.
        header:
          type:
          - boolean
          - 'null'
          description: Whether the table has a header row of column names.
        keep_rows:
          type:
          - boolean
          - 'null'
          description: Whether to retain rows after the header that are detected as units, totals, notes or a repeated header.
        decimal:
          oneOf:
          - $ref: '#/components/schemas/DecimalSeparator'
          - type: 'null'
        date_format:
          type:
          - string
          - 'null'
          description: |-
            The date format: `dmy`, `mdy`, `ymd`, a `strptime` format such as `%d/%m/%Y`, `epoch_s`, `epoch_ms`,
            `epoch_us`, `epoch_ns` or `serial`.
        sheet:
          type:
          - string
          - 'null'
          description: The name of the worksheet to read from a workbook.
        size:
          type:
          - integer
          - 'null'
          format: int32
          description: The width and height in pixels to which images are resized. The default is 32.
          minimum: 0
        colour:
          type:
          - boolean
          - 'null'
          description: Whether images are stored as RGB. The default is true if any image is not greyscale.
        missing:
          type:
          - array
          - 'null'
          items:
            type: string
          description: 'Additional missing-value markers, such as `-200`: a list, or one comma-separated string.'
        types:
          type:
          - object
          - 'null'
          description: Maps a column name to a column type that overrides type inference.
          additionalProperties:
            $ref: '#/components/schemas/ColumnType'
          propertyNames:
            type: string
      additionalProperties: false
    ResultPage_Dataset:
      type: object
      description: One page of a list, and the cursor of the next page.
      required:
      - items
      properties:
        items:
          type: array
          items:
            allOf:
            - $ref: '#/components/schemas/DatasetReport'
            - type: object
              required:
              - name
              - revision
              properties:
                name:
                  type: string
                revision:
                  type: integer
                  format: int64
                created_at:
                  type:
                  - string
                  - 'null'
        next:
          type:
          - string
          - 'null'
    ResultPage_Job:
      type: object
      description: One page of a list, and the cursor of the next page.
      required:
      - items
      properties:
        items:
          type: array
          items:
            type: object
            required:
            - id
            - kind
            - network
            - state
            - settings
            - runs
            - epoch
            - warnings
            properties:
              id:
                type: string
              kind:
                $ref: '#/components/schemas/JobKind'
              network:
                type: string
              state:
                $ref: '#/components/schemas/JobState'
              settings:
                type: object
                description: Every setting that the job uses. Sending these settings as a request repeats the job.
              runs:
                type: integer
                description: 'The number of networks that the job trains: members, trials, folds or points.'
                minimum: 0
              epoch:
                type: integer
                format: int64
                description: The highest epoch that any run has finished.
              warnings:
                type: array
                items:
                  $ref: '#/components/schemas/Warning'
              error:
                oneOf:
                - $ref: '#/components/schemas/JobFailure'
                - type: 'null'
              result:
                type:
                - object
                - 'null'
                description: 'The fields depend on `kind`. For training: `version`, `stop_reason`, `kept_epoch`, `metrics` and `diagnosis`.'
              created_at:
                type:
                - string
                - 'null'
              started_at:
                type:
                - string
                - 'null'
              finished_at:
                type:
                - string
                - 'null'
        next:
          type:
          - string
          - 'null'
    ResultPage_Network:
      type: object
      description: One page of a list, and the cursor of the next page.
      required:
      - items
      properties:
        items:
          type: array
          items:
            allOf:
            - type: object
              description: 'The definition that the network was created with: `hidden`, `output`, `input_dropout` and `init`.'
            - type: object
              required:
              - name
              - versions
              - aliases
              properties:
                name:
                  type: string
                versions:
                  type: array
                  items:
                    $ref: '#/components/schemas/VersionEntry'
                aliases:
                  type: object
                  additionalProperties:
                    $ref: '#/components/schemas/VersionAlias'
                  propertyNames:
                    type: string
                created_at:
                  type:
                  - string
                  - 'null'
        next:
          type:
          - string
          - 'null'
    RowsResponse:
      type: object
      required:
      - rows
      properties:
        rows:
          type: array
          items:
            type: object
    ScalingMethod:
      type: string
      enum:
      - standard
      - robust
      - range
      - none
      - clipped
      - ranked
      - shared
    ScoringMethod:
      type: string
      description: The relation between a model and the rows that it is scored on.
      enum:
      - training_rows
      - held_out
      - out_of_fold
    SentinelCount:
      type: object
      required:
      - value
      - count
      properties:
        value:
          type: number
          format: double
        count:
          type: integer
          minimum: 0
    ServerSentEvent:
      type: object
      description: One event of the stream.
      required:
      - id
      - event
      - data
      properties:
        id:
          type: string
        event:
          type: string
          description: '`epoch`, `progress` or `done`.'
        data:
          type: string
          description: The event's payload, as JSON.
    SplitBy:
      oneOf:
      - type: string
        description: Splits at random, stratified by class. Copies of a row are assigned to the same split.
        enum:
        - random
      - type: object
        description: Rows with the same value in this column are assigned to the same split.
        required:
        - group
        properties:
          group:
            type: string
            description: Rows with the same value in this column are assigned to the same split.
      - type: object
        description: 'Splits chronologically by this column: the earliest rows form the training split, and the latest the test split.'
        required:
        - time
        properties:
          time:
            type: string
            description: 'Splits chronologically by this column: the earliest rows form the training split, and the latest the test split.'
    SplitName:
      type: string
      enum:
      - train
      - validation
      - test
      - all
    SplitRequest:
      type: object
      description: The train, validation and test fractions, which must sum to 1. An omitted fraction defaults to 0.
      properties:
        train:
          type:
          - number
          - 'null'
          format: double
        validation:
          type:
          - number
          - 'null'
          format: double
        test:
          type:
          - number
          - 'null'
          format: double
        by:
          oneOf:
          - $ref: '#/components/schemas/SplitBy'
            description: If omitted, the split is by time for rows in time order, and otherwise random.
          - type: 'null'
        allow_missing_times:
          type:
          - boolean
          - 'null'
          description: Whether a time split treats rows without a time as the earliest rows, instead of rejecting them.
        seed:
          type:
          - integer
          - 'null'
          format: int64
          description: The random seed of the split assignment. If set, the split is independent of the job's `seed`.
          minimum: 0
      additionalProperties: false
    StoppingCriteria:
      type: object
      properties:
        patience:
          type:
          - integer
          - 'null'
          description: The number of epochs without a lower validation loss after which training stops.
          minimum: 0
        relative_patience:
          type:
          - number
          - 'null'
          format: double
          description: Extends `patience` to at least this multiple of the best epoch's number.
        max_sample_error:
          type:
          - number
          - 'null'
          format: double
        max_weight_change:
          type:
          - number
          - 'null'
          format: double
        seconds:
          type:
          - number
          - 'null'
          format: double
      additionalProperties: false
    SubgroupMetrics:
      type: object
      required:
      - value
      - rows
      - metrics
      properties:
        value:
          description: The column's value, `null` for a missing value, or a range in the form `MIN to MAX`.
        rows:
          type: integer
          minimum: 0
        metrics:
          $ref: '#/components/schemas/EvaluationMetrics'
    TaskKind:
      type: string
      enum:
      - classification
      - multilabel
      - regression
    VersionAlias:
      type: object
      required:
      - version
      properties:
        version:
          type: integer
          format: int64
        threshold:
          type:
          - number
          - 'null'
          format: double
        positive:
          type:
          - string
          - 'null'
    VersionEntry:
      type: object
      required:
      - version
      properties:
        version:
          type: integer
          format: int64
        job:
          type:
          - string
          - 'null'
          description: The job that trained this version; null for an imported version.
        created_at:
          type:
          - string
          - 'null'
    Warning:
      type: object
      required:
      - code
      - detail
      properties:
        code:
          type: string
        detail:
          type: string
        column:
          type:
          - string
          - 'null'
        row:
          type:
          - integer
          - 'null'
          format: int64
          description: The 1-based row number, excluding the header.
          minimum: 0
        line:
          type:
          - integer
          - 'null'
          format: int64
          description: The line number in the file.
          minimum: 0
    WeightInit:
      type: object
      required:
      - kind
      properties:
        kind:
          $ref: '#/components/schemas/InitKind'
        range:
          type:
          - number
          - 'null'
          format: double
          description: The range of the `uniform` weight initialization (default 0.05).
        layers:
          type:
          - array
          - 'null'
          items:
            $ref: '#/components/schemas/LayerFile'
          description: 'The explicit parameters for `given` initialization: the hidden layers, followed by the output layer.'
      additionalProperties: false
  securitySchemes:
    token:
      type: http
      scheme: bearer
security:
- {}
- token: []
