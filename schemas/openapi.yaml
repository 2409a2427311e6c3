openapi: 3.1.0
info:
  title: onceward gateway
  version: 0.1.0
  description: Signals over HTTP. A body is read as JSON whatever its declared type, and may be up to 64 KiB.
servers:
  - url: http://127.0.0.1:8080
paths:
  /signals:
    post:
      operationId: postSignal
      summary: Publish one signal
      security:
        - source: []
      parameters:
        - name: wait
          in: query
          description: >-
            Seconds to wait for each account's result to settle. The receipt then has results, dead_letters and settled.
            With 50 requests of this source waiting, or 200 in all, the signal is taken and answered at once.
          schema:
            type: number
            minimum: 0
            maximum: 60
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: ./json/signal.json
            example:
              id: alpha-8841
              created_at: "2026-12-31T09:30:00Z"
              account: main
              symbol: BTC/USDT:USDT
              side: long
              amount: "0.05"
              stop_loss: "58000"
      responses: &responses
        "202":
          description: Kafka has the signal. To learn what becomes of it, wait, ask later, or read the results topic.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Receipt"
        "400":
          description: The body is empty or not JSON, or wait is not valid.
          content: &refusal
            application/json:
              schema:
                $ref: "#/components/schemas/Refusal"
        "401":
          description: The token is missing or wrong.
          content: *refusal
        "403":
          description: The source may not trade this account, or any account of this group.
          content: *refusal
        "408":
          description: The body did not arrive within 5 s.
          content: *refusal
        "413":
          description: The body is over 64 KiB.
          content: *refusal
        "422":
          description: The signal is not valid.
          content: *refusal
        "503":
          description: Kafka did not confirm the signal within 2 s, but may have it. Send the same body again.
          content: *refusal
  /signals/{id}:
    get:
      operationId: getResults
      summary: The latest result, on each account, of a signal that this source has sent
      security:
        - source: []
      parameters:
        - name: id
          in: path
          required: true
          description: The signal_id of its receipt, percent-encoded.
          schema:
            type: string
      responses:
        "200":
          description: An account on which the signal is still waiting has no result yet.
          content:
            application/json:
              schema:
                type: object
                required: [results, dead_letters]
                additionalProperties: false
                properties:
                  results: &results
                    description: Each account's latest, by account.
                    type: array
                    items:
                      $ref: ./json/result.json
                  dead_letters: &dead_letters
                    description: Why it could not be used, as when an account has another signal with this id.
                    type: array
                    items:
                      $ref: ./json/dead-letter.json
        "401":
          description: The token is missing or wrong.
          content: *refusal
        "404":
          description: This source has sent no signal with this id.
          content: *refusal
        "503":
          description: The gateway has not caught up with Kafka, or too many requests are waiting. Ask again.
          content: *refusal
  /tradingview/{source}:
    post:
      operationId: postAlert
      summary: Publish the signal that a TradingView alert stands for
      security: []
      parameters:
        - name: source
          in: path
          required: true
          description: The NAME of a table [sources.NAME] in the config.
          schema:
            type: string
        - $ref: "#/components/parameters/traceparent"
      requestBody:
        required: true
        content:
          application/json: &alert
            schema:
              $ref: "#/components/schemas/Alert"
            example:
              token: the-token-of-this-source
              created_at: "2026-12-31T09:30:00Z"
              account: main
              symbol: BTCUSDT.P
              prev_market_position: flat
              prev_market_position_size: "0"
              market_position: long
              market_position_size: "0.05"
              stop_loss: 2%
          text/plain: *alert
      responses: *responses
components:
  securitySchemes:
    source:
      type: http
      scheme: bearer
      description: The token of a table [sources.NAME] in the config.
  parameters:
    traceparent:
      name: traceparent
      in: header
      description: W3C trace context, which the signal's trace continues.
      schema:
        type: string
  schemas:
    Alert:
      type: object
      description: A signal's fields, and these. A strategy gives all four position fields in place of action and side.
      required: [token, created_at, symbol]
      properties:
        token:
          type: string
          description: The source's token. It is taken out before Kafka.
        created_at:
          type: string
          description: "{{timenow}}"
        symbol:
          type: string
          description: "{{ticker}}"
        id:
          type: string
          description: Kept as meta.tradingview.id. The signal's id is always a hash of its content.
        prev_market_position:
          enum: [long, flat, short]
          description: "{{strategy.prev_market_position}}"
        prev_market_position_size:
          type: [string, number]
          description: "{{strategy.prev_market_position_size}}"
        market_position:
          enum: [long, flat, short]
          description: "{{strategy.market_position}}"
        market_position_size:
          type: [string, number]
          description: "{{strategy.market_position_size}}"
    Receipt:
      type: object
      required: [signal_id, trace_id, partition, offset]
      additionalProperties: false
      properties:
        signal_id:
          type: string
        trace_id:
          type: string
        partition:
          type: integer
        offset:
          type: integer
        skipped:
          description: The members of the group that the source may not trade. Absent if there are none.
          type: array
          items:
            type: string
        results: *results
        dead_letters: *dead_letters
        settled:
          description: Only after a wait. False if it ended before every account's result was settled.
          type: boolean
    Refusal:
      type: object
      required: [reason, detail]
      additionalProperties: false
      properties:
        reason:
          enum:
            [empty, not_json, too_large, unknown_field, missing_field, bad_value,
             unauthorized, forbidden, not_found, incomplete, unavailable]
        detail:
          type: string
          description: The cause, for people. It may change.
